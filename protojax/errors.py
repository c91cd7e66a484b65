"""The error for mistakes that the user can mend."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 20


class UserError(ValueError):
    """Bad input. The command line prints its message without a traceback and exits with 2."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> UserError:
    """An error that offers the nearest valid name, or else all of them if they are few."""
    valid = sorted(valid)
    message = f"Unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(str(name), valid, n=1):
        message += f" Did you mean {nearest[0]!r}?"
    elif len(valid) <= _MOST_LISTED:
        message += f" Choose from: {', '.join(valid)}."
    return UserError(message)
