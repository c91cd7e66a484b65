"""Runs side by side in one table."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from scipy import stats

from protojax.methods import METHODS
from protojax.reporting import results
from protojax.reporting.runs import Run
from protojax.reporting.tables import Cell, Table

_CAPTION = "Percent: the mean over seeds ± the half-width of its 95% Student t interval."
_PAIRED = "A difference is in final accuracy, from the first row's, paired by seed."
_UNLIKE_TIMES = (
    "Training times do not compare: each is wall time over the number of seeds, which run side by "
    "side, and the runs differ in that number or in their device."
)


class _Footing(NamedTuple):
    stream: Any
    network: Any
    memory: int


def estimate(fractions: Sequence[float]) -> Cell:
    """The mean in percent, and the half-width of its 95% interval."""
    values = [100 * each for each in fractions]
    if len(values) < 2:
        return (values[0], None) if values else (None, None)
    return statistics.fmean(values), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def compare(runs: Sequence[Run]) -> Table:
    rows = [_row(run) | (_against(run, runs[0]) if len(runs) > 1 else {}) for run in runs]
    notes = [_CAPTION, *[_PAIRED] * (len(runs) > 1)]
    if len({(len(run.results["seeds"]), run.results["device"]) for run in runs}) > 1:
        notes.append(_UNLIKE_TIMES)
    if len({run.results["config"]["evaluate_every"] for run in runs}) > 1:
        notes.append("Anytime accuracies do not compare: the runs differ in evaluate_every.")
    notes += [f"{run.name}: {line}" for run in runs for line in results.remarks(run.results)]
    return Table(rows, notes)


def _row(run: Run) -> dict[str, Cell]:
    return {
        "run": run.name,
        "method": run.results["config"]["method"]["name"],
        "seeds": len(run.seeds),
        **{name: estimate([*run.by_seed(key).values()]) for key, name in results.MEASURES.items()},
        "state, MB": run.results["state_bytes"] / 1e6,
        "training, s a seed": run.training_seconds,
    }


def _against(run: Run, first: Run) -> dict[str, Cell]:
    own, other = run.by_seed("final_accuracy"), first.by_seed("final_accuracy")
    gaps = [own[seed] - other[seed] for seed in own if seed in other and run is not first]
    pairs = zip(_Footing._fields, _footing(run), _footing(first), strict=True)
    return {
        "difference": estimate(gaps),
        "pairs": len(gaps) or "",
        "unlike the first in": ", ".join(name for name, a, b in pairs if a != b),
    }


def _footing(run: Run) -> _Footing:
    config = run.results["config"]
    method = METHODS.get(config["method"]["name"])  # None for a user's own.
    memory = config["memory_size"] if not method or method.exemplars else 0
    return _Footing({**config["data"], "source": run.data_fingerprint}, config["model"], memory)
