"""A table as Markdown, LaTeX, CSV and HTML. Its text stays text in each."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

# A pair is a mean and its interval.
type Cell = str | int | float | tuple[float | None, float | None]

_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # They would belong to a line break before them.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


class Table(NamedTuple):
    rows: list[dict[str, Cell]]
    notes: list[str]

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|~$&#!@]|:(?=//)", r"\\\g<0>", text)

        head, *body = self._lines(escape)
        lines = [f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body)]
        return "\n\n".join(["\n".join(lines), *map(escape, self.notes)]) + "\n"

    def latex(self) -> str:
        def escape(text: str) -> str:
            return text.translate(_LATEX)

        head, *body = (" & ".join(line) + r" \\" for line in self._lines(escape))
        columns = "".join("l" if isinstance(cell, str) else "r" for cell in self.rows[0].values())
        lines = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
        lines += [head, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join([*lines, rf"\caption{{{escape(' '.join(self.notes))}}}", "\\end{table}\n"])

    def csv(self) -> str:
        """Numbers stay numbers, and an interval gets a column of its own."""

        def fields(row: dict[str, Cell]) -> Iterator[tuple[str, object]]:
            for name, cell in row.items():
                if isinstance(cell, tuple):
                    yield from zip((name, f"{name}: 95% t half-width"), cell, strict=True)
                else:  # A spreadsheet would take some text for a formula.
                    yield name, re.sub(r"^(?=\s*[=+@-])", "'", cell) if type(cell) is str else cell

        rows, file = [dict(fields(row)) for row in self.rows], io.StringIO()
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        return file.getvalue()

    def html(self) -> str:
        head, *body = self._lines(html.escape)
        rows = ["<th>".join(["<tr>", *head]), *("<td>".join(["<tr>", *line]) for line in body)]
        notes = [f"<p>{html.escape(note)}</p>" for note in self.notes]
        return "\n".join(["<table>", *rows, "</table>", *notes])

    def _lines(self, escape: Callable[[str], str]) -> list[list[str]]:
        lines = [self.rows[0], *(map(show, row.values()) for row in self.rows)]
        return [[escape(text) for text in line] for line in lines]


def show(cell: Cell) -> str:
    if isinstance(cell, tuple):
        return " ± ".join(f"{each:.2f}" for each in cell if each is not None)
    return f"{cell:.2f}" if isinstance(cell, float) else str(cell)
