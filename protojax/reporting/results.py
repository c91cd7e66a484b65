"""The contents of results.json, and the table that sums them up."""

import importlib.metadata
import platform
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from protojax import __version__
from protojax.data.dataset import Label
from protojax.reporting.text import aligned
from protojax.training.loop import Record

FORMAT_VERSION = 1

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy")
MEASURES = {
    "final_accuracy": "final accuracy",
    "forgetting": "forgetting",
    "anytime_accuracy": "anytime accuracy",
}
_REMARKS = {
    "validation": "Measured on validation data, held out from the training data.",
    "held_out": "The data has no test split, so a fifth of each class was held out for testing.",
}


def forgetting(accuracy_matrix: Sequence[Sequence[float | None]]) -> float | None:
    """The mean fall of each earlier task from its best (Chaudhry et al., 2018). None with one."""
    matrix = np.array(accuracy_matrix, float)
    if len(matrix) < 2:
        return None
    return float(np.mean(np.nanmax(matrix[:-1, :-1], axis=0) - matrix[-1, :-1]))


def versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"python": platform.python_version(), "protojax": __version__, **packages}


def summarize(
    records: Sequence[Record],
    *,
    config: dict[str, Any],
    tested_on: str,
    class_names: Sequence[Label],
    versions: dict[str, str],
    device: str,
    state_bytes: int,
    seconds: dict[str, float],
) -> dict[str, Any]:
    def per_seed(value: Callable[[Any], Any]) -> list[Any]:
        return [None if record.diverged_at else value(record) for record in records]

    return {
        "format_version": FORMAT_VERSION,
        "config": config,
        "versions": versions,
        "device": device,
        "tested_on": tested_on,
        "class_names": list(class_names),
        "seeds": [record.seed for record in records],
        "final_accuracy": per_seed(lambda record: record.accuracies[-1]),
        "forgetting": per_seed(lambda record: forgetting(record.accuracy_matrix)),
        "anytime_accuracy": per_seed(lambda record: statistics.fmean(record.accuracies)),
        "calibration_error": per_seed(lambda record: record.calibration_error),
        "accuracy_matrix": per_seed(lambda record: record.accuracy_matrix),
        "diverged_at": [record.diverged_at for record in records],
        "state_bytes": state_bytes,
        "steps": max(record.steps for record in records),
        "seconds": seconds,
    }


def table(results: dict[str, Any]) -> str:
    """Percentages for each seed, then their mean ± sample standard deviation."""
    columns = [results[key] for key in MEASURES]
    rows = [["seed", *MEASURES.values()]]
    for seed, *values in zip(results["seeds"], *columns, strict=True):
        rows.append([str(seed), *(mean([value]) for value in values)])
    if len(results["seeds"]) > 1:
        rows.append(["mean ± sd", *map(mean, columns)])
    return "\n".join([aligned(rows), *remarks(results)])


def remarks(results: dict[str, Any]) -> list[str]:
    """What a reader of the means must know."""
    lines = [
        f"Seed {seed} diverged at step {step} and is left out of the mean."
        for seed, step in zip(results["seeds"], results["diverged_at"], strict=True)
        if step
    ]
    if (releases := results["versions"]["protojax"]) != __version__:
        lines.append(f"Made with protojax {releases}; this is {__version__}.")
    remark = _REMARKS.get(results["tested_on"])
    return [*lines, remark] if remark else lines


def mean(fractions: Sequence[float | None]) -> str:
    """In percent, ± the sample standard deviation."""
    values = [100 * value for value in fractions if value is not None]
    if not values:
        return "-"
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.2f}{spread}"
