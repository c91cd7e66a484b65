"""No network, for a method that makes its own features."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Settings:
    pass


def make(settings: Settings) -> None:
    return None
