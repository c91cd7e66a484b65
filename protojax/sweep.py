"""Sweeps: named configs, each run in a folder of its own."""

import contextlib
import fnmatch
import io
import itertools
import json
import operator
import re
import statistics
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from protojax import config, experiment, paths
from protojax.errors import Interrupted, UserError, first_line, naming, unknown, writing
from protojax.reporting import results, text, workdir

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
        except Exception as error:  # A fault in the user's method, say, or a device out of memory.
            traceback.print_exc()
            yield name, UserError(f"{type(error).__name__}: {first_line(error)}")


def run_cell(cell: Cell, folder: Path) -> Results:
    if not isinstance(cell, Search):
        return _run_quietly(cell, folder)
    record = _search(cell, folder)
    outcome = _run_quietly(config.override(cell.config, record["chosen"]), folder)
    # Only now: a folder that holds the run of another choice has refused this one.
    with writing(path := folder / "search/search.json"), paths.replacing(path) as file:
        file.write(json.dumps(record, indent=1, default=str).encode())
    return outcome


def is_finished(cell: Cell, folder: Path) -> bool:
    """Whether `run_cell` has nothing to train."""
    if isinstance(cell, Search):
        trials = [(cell.trial(each), _trial_folder(folder, each)) for each in cell.choices()]
        return all(itertools.starmap(is_finished, [*trials, (cell.config, folder)]))
    if not (folder / "run.json").exists():
        return False
    manifest = workdir.read_manifest(folder)
    wanted = {*manifest.seeds, *config.check(cell).run.seeds}
    return wanted <= {record.seed for record in manifest.finished}


def table(outcomes: Iterable[tuple[str, Results | UserError]]) -> str:
    rows, remarks = [["cell", "seeds", "final accuracy ± sd", "forgetting ± sd"]], []
    for name, outcome in outcomes:
        if isinstance(outcome, UserError):
            remarks.append(f"{name} failed: {outcome}")
            continue
        means = [results.mean(outcome[key]) for key in ("final_accuracy", "forgetting")]
        rows.append([name, str(outcome["diverged_at"].count(None)), *means])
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


def _search(search: Search, folder: Path) -> dict[str, Any]:
    trials = []
    for choice in search.choices():
        trial, place = search.trial(choice), _trial_folder(folder, choice)
        print(f"Trying {place.name}", file=sys.stderr)
        outcome = _run_quietly(trial, place)  # Its folder may hold other seeds from before.
        by_seed = dict(zip(outcome["seeds"], outcome["final_accuracy"], strict=True))
        accuracies = [by_seed[seed] for seed in trial.seeds]
        accuracy = None if None in accuracies else statistics.fmean(accuracies)
        trials.append({"values": choice, "accuracy": accuracy})
    if not (stable := [trial for trial in trials if trial["accuracy"] is not None]):
        raise UserError("Every choice of its search diverged.")
    best = max(stable, key=operator.itemgetter("accuracy"))["values"]
    return {"format_version": FORMAT_VERSION, "chosen": best, "trials": trials}


def _trial_folder(folder: Path, choice: Mapping[str, Any]) -> Path:
    name = ",".join(f"{field}={value}" for field, value in choice.items())
    return folder / "search" / re.sub(r"[^\w.=,-]", "_", name)


def _run_quietly(cell: ConfigDict, folder: Path) -> Results:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return experiment.run(cell, folder)
    except Interrupted as stop:  # Its message would name the cell's folder as the workdir.
        raise Interrupted(stop.signal, "") from None
