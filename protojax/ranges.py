"""Types for settings. `protojax.config` checks each value against its field's type."""

from typing import Annotated

from msgspec import Meta

_LARGE = 1e9  # An upper bound keeps infinity out.

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
PositiveCount = Annotated[int, Meta(ge=1, le=2**31 - 1)]
RowCount = Annotated[int, Meta(ge=1, le=4096)]  # Losses compare all pairs of rows.
Positive = Annotated[float, Meta(gt=0, le=_LARGE)]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGE)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
ProperFraction = Annotated[float, Meta(ge=0, lt=1)]
