"""Errors that the user can mend."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

_MOST_LISTED = 20


class UserError(ValueError):
    """Bad input. The command line prints its message without a traceback and exits with 2."""


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the work. The command line exits with 128 plus its number."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    """Turns a full disk or a missing permission into a `UserError`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise UserError(f"Cannot write {path}: {cause}. What was saved before is whole.") from None


@contextlib.contextmanager
def naming(where: str) -> Iterator[None]:
    """Starts a `UserError`'s message with where the mistake is."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def unknown(kind: str, name: object, valid: Iterable[str]) -> UserError:
    """An error that offers the nearest valid name, or else all of them if they are few."""
    valid = sorted(valid)
    message = f"Unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(str(name), valid, n=1):
        message += f" Did you mean {nearest[0]!r}?"
    elif len(valid) <= _MOST_LISTED:
        message += f" Choose from: {', '.join(valid)}."
    return UserError(message)


def first_line(error: Exception) -> str:
    """The gist of another library's error, which may run to pages."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
