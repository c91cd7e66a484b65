"""Sweeps: named configs, each run in a folder of its own."""

import contextlib
import fnmatch
import io
import itertools
import json
import re
import statistics
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from protojax import config, experiment, paths
from protojax.errors import Interrupted, UserError, naming, unknown, writing
from protojax.reporting import results, text

FORMAT_VERSION = 1

type Results = dict[str, Any]


class Search(NamedTuple):
    """Runs a config with those values of a grid that do best on validation data.

    Attributes:
        config: What is run in the end, but for the grid's fields.
        grid: Values by dotted field name. Every combination is tried.
        seeds: Of the trials. By default, the config's own.
        validation: The share of the training data that the trials hold out.
    """

    config: ConfigDict
    grid: Mapping[str, Sequence[Any]]
    seeds: tuple[int, ...] | None = None
    validation: float = 0.1

    def choices(self) -> list[dict[str, Any]]:
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]

    def trial(self, choice: Mapping[str, Any]) -> ConfigDict:
        fields = {**choice, "data.validation": self.validation}
        return config.override(self.config, fields | ({"seeds": self.seeds} if self.seeds else {}))


type Cell = ConfigDict | Search


def load(path: Path, patterns: Sequence[str] = (), seeds: int | None = None) -> dict[str, Cell]:
    """The cells that a file's `get_sweep()` returns, all of them checked.

    Args:
        path: The file.
        patterns: If there are any, only cells whose names match one are kept.
        seeds: Keeps each cell's first so many seeds. A search's trials keep theirs.
    """
    if seeds is not None and seeds < 1:
        raise UserError("--seeds must be 1 or more.")
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    cells = config.call_file(path, "get_sweep")
    if not isinstance(cells, Mapping) or not cells:
        raise UserError(f"get_sweep() in {path} must return a dict of configs by name.")
    for name, cell in cells.items():
        with naming(f"In the cell {name!r}"):
            _check(name, cell)
    if len({name.lower() for name in cells}) < len(cells):
        raise UserError("Two cells' names differ only in case, and might share a folder.")
    for pattern in patterns:
        if not fnmatch.filter(cells, pattern):
            raise unknown("cell", pattern, cells)
    return {
        name: _with_first_seeds(cell, seeds)
        for name, cell in cells.items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns or "*")
    }


def run(cells: Mapping[str, Cell], folder: Path) -> Iterator[tuple[str, Results | UserError]]:
    """Does what each cell's folder lacks. A cell that fails does not stop the others."""
    for number, (name, cell) in enumerate(cells.items(), start=1):
        print(f"[{number}/{len(cells)}] {name}", file=sys.stderr)
        try:
            yield name, run_cell(cell, folder / name)
        except UserError as error:
            print(f"protojax: {error}", file=sys.stderr)
            yield name, error


def run_cell(cell: Cell, folder: Path) -> Results:
    if isinstance(cell, Search):
        cell = config.override(cell.config, _choose(cell, folder / "search"))
    return _run_quietly(cell, folder)


def table(outcomes: Iterable[tuple[str, Results | UserError]]) -> str:
    rows, remarks = [["cell", "seeds", "final accuracy", "forgetting"]], []
    for name, outcome in outcomes:
        if isinstance(outcome, UserError):
            remarks.append(f"{name} failed: {outcome}")
            continue
        means = [results.mean(outcome[key]) for key in ("final_accuracy", "forgetting")]
        rows.append([name, str(len(outcome["seeds"])), *means])
        remarks += [f"{name}: {remark}" for remark in results.remarks(outcome)]
    return "\n".join([text.aligned(rows), *remarks])


def _check(name: Any, cell: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+=,-]{0,199}", name):
        raise UserError("a name may have letters, digits and any of _.+=,- after the first.")
    base = cell.config if isinstance(cell, Search) else cell
    if not isinstance(base, ConfigDict | Mapping):
        raise UserError("it is neither a config nor a Search of one.")
    config.check(base)
    if isinstance(cell, Search):
        if not cell.grid or not all(isinstance(v, list | tuple) and v for v in cell.grid.values()):
            raise UserError("a grid needs a list of values for each of its fields.")
        if not cell.validation:
            raise UserError("a search needs validation data. It may not pick on test data.")
        for choice in cell.choices():
            cell.trial(choice)


def _with_first_seeds(cell: Cell, count: int | None) -> Cell:
    if isinstance(cell, Search):
        seeds = cell.seeds or config.check(cell.config).run.seeds
        return cell._replace(config=_with_first_seeds(cell.config, count), seeds=seeds)
    return config.override(cell, {"seeds": config.check(cell).run.seeds[:count]})


def _choose(search: Search, folder: Path) -> dict[str, Any]:
    trials = []
    for choice in search.choices():
        name = re.sub(r"[^\w.=,-]", "_", ",".join(f"{k}={v}" for k, v in choice.items()))
        print(f"Trying {name}", file=sys.stderr)
        accuracies = _run_quietly(search.trial(choice), folder / name)["final_accuracy"]
        accuracy = None if None in accuracies else statistics.fmean(accuracies)
        trials.append({"values": choice, "accuracy": accuracy})
    if not (stable := [trial for trial in trials if trial["accuracy"] is not None]):
        raise UserError("Every choice of its search diverged.")
    best: Any = max(stable, key=lambda trial: trial["accuracy"])["values"]  # type: ignore[arg-type,return-value]
    record = {"format_version": FORMAT_VERSION, "chosen": best, "trials": trials}
    with writing(path := folder / "search.json"), paths.replacing(path) as file:
        file.write(json.dumps(record, indent=1, default=str).encode())
    return best


def _run_quietly(cell: ConfigDict, folder: Path) -> Results:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return experiment.run(cell, folder)
    except Interrupted as stop:  # Its message would name the cell's folder as the workdir.
        raise Interrupted(stop.signal, "") from None
