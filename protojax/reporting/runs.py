"""Finished runs, read back from their folders."""

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from protojax.errors import UserError
from protojax.reporting import results, workdir
from protojax.reporting.text import printable


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    name: str
    path: Path
    results: dict[str, Any]
    data_fingerprint: str

    @functools.cached_property
    def class_names(self) -> list[str]:
        return [printable(name) for name in self.results["class_names"]]

    @property
    def seeds(self) -> list[int]:
        """Those that did not diverge."""
        return list(self.by_seed("final_accuracy"))

    def by_seed(self, key: str) -> dict[int, Any]:
        pairs = zip(self.results["seeds"], self.results[key], strict=True)
        return {seed: value for seed, value in pairs if value is not None}

    @property
    def training_seconds(self) -> float:
        return self.results["seconds"]["train"] / len(self.results["seeds"])

    def events(self, kind: str) -> list[list[dict[str, Any]]]:
        """For each seed, its lines of that kind in metrics.jsonl."""
        found: dict[int, list] = {seed: [] for seed in self.seeds}
        with workdir.reading(path := self.path / "metrics.jsonl"), path.open() as lines:
            # More seeds may be under way, and the last line with them.
            for event in map(json.loads, filter(lambda line: line.endswith("\n"), lines)):
                if event["event"] == kind and event["seed"] in found:
                    found[event["seed"]].append(event)
        return list(found.values())

    @functools.cached_property
    def confusion(self) -> np.ndarray:
        """Summed over the seeds."""
        total = np.zeros((len(self.class_names),) * 2, np.int32)
        for seed in self.seeds:
            with workdir.reading(path := self.path / f"seed_{seed}" / "confusion.npy"):
                total += np.load(path)
        return total

    def class_accuracies(self) -> np.ndarray:
        """NaN for a class with no test samples."""
        totals = self.confusion.sum(axis=1)
        return self.confusion.diagonal() / np.where(totals, totals, np.nan)


def load(folders: Sequence[Path]) -> list[Run]:
    """The run in each folder or, for a sweep's, those in the folders under it."""
    found: list[Path] = []
    for folder in folders:
        files = [*folder.glob("results.json")] or sorted(folder.glob("*/results.json"))
        if not files:
            raise UserError(f"There is no finished run in {folder}.")
        found += [Path(os.path.abspath(file.parent)) for file in files]  # noqa: PTH100
    found = list(dict.fromkeys(found))
    shared = os.path.commonpath([path.parent for path in found])
    return [_read(printable(path.relative_to(shared)), path) for path in found]


def unfinished(folders: Sequence[Path]) -> list[str]:
    """The cells of sweeps that have begun, and have no results."""
    begun = [path for folder in folders for path in sorted(folder.glob("*/"))]
    begun = [path for path in begun if (path / "run.json").exists() or (path / "search").exists()]
    return [printable(path.name) for path in begun if not (path / "results.json").exists()]


def _read(name: str, path: Path) -> Run:
    summary = workdir.read_json(path / "results.json", results.FORMAT_VERSION)
    _, fingerprint = workdir.read_manifest(path).provenance["data"]
    return Run(name, path, summary, fingerprint)
