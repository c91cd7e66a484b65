"""The folder that a run leaves."""

import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from protojax import storage
from protojax.errors import UserError
from protojax.training.evaluation import Evaluation


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def check_unused(path: str | Path | None) -> None:
        if path is not None and Path(path, "metrics.jsonl").exists():
            raise UserError(f"{path} holds another run. Choose a new --workdir, or delete it.")

    @classmethod
    def create(cls, path: str | Path | None, name: str) -> "Workdir":
        """Claims `path` or, given None, a new folder under `runs/`."""
        try:
            Path(path or "runs").mkdir(parents=True, exist_ok=True)
            if not path:
                prefix = re.sub(r"\W+", "_", name) + time.strftime("-%Y%m%d-%H%M%S-")
                path = Path("runs", Path(tempfile.mkdtemp(prefix=prefix, dir="runs")).name)
            Path(path, "metrics.jsonl").touch(exist_ok=False)
        except OSError as error:
            raise UserError(f"Cannot start a run there: {error}. Set another --workdir.") from None
        return cls(Path(path))

    def log(self, event: dict[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")  # It writes NaN as null.

    def save_seed(self, seed: int, model: storage.Stored, final: Evaluation) -> None:
        folder = self.path / f"seed_{seed}"
        folder.mkdir(exist_ok=True)
        storage.save(folder / "model.npz", model)
        confusion = np.zeros((len(model.class_names),) * 2, np.int32)
        np.add.at(confusion, (final.labels, final.predictions), 1)
        np.save(folder / "confusion.npy", confusion)

    def save_results(self, results: dict[str, Any]) -> None:
        with storage.replacing(self.path / "results.json") as file:
            file.write(json.dumps(results, indent=1).encode() + b"\n")
