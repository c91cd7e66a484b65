"""Plain text for a terminal."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in rows)


def printable(name: object) -> str:
    """With tabs, line breaks and a terminal's control codes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(name))
