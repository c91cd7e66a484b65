"""The folder that a run leaves, and goes on from."""

import contextlib
import dataclasses
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import msgspec
import numpy as np

from protojax import paths, provenance, storage
from protojax.errors import UserError, writing
from protojax.training import checkpoints
from protojax.training.evaluation import Evaluation
from protojax.training.loop import Position, Record

FORMAT_VERSION = 1


@dataclasses.dataclass
class Manifest:
    """run.json: what the run is, and how far it had come when its latest group of seeds ended."""

    provenance: dict[str, Any]
    seeds: list[int] = dataclasses.field(default_factory=list)
    finished: list[Record] = dataclasses.field(default_factory=list)
    log_bytes: int = 0
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    device: str = ""
    state_bytes: int = 0
    format_version: int = FORMAT_VERSION


class Workdir:
    def __init__(self, path: Path, described: dict[str, Any]) -> None:
        self.path, self._log, self._checkpoints = path, path / "metrics.jsonl", path / "checkpoints"
        self.manifest = Manifest(described)
        if (path / "run.json").exists():
            self.manifest = read_manifest(path)
        elif self._log.exists() or (path / "results.json").exists() or self._checkpoints.exists():
            raise UserError(f"{path} holds results but no run.json. Choose a new --workdir.")
        if changes := provenance.differences(self.manifest.provenance, described):
            raise UserError(
                f"{path} holds another run: {'; '.join(changes)}. "
                "Move that folder away, or choose a new --workdir."
            )
        self.manifest.provenance = described

    def enrol(self, seeds: tuple[int, ...]) -> list[int]:
        """Adds the seeds to any that the folder has, and returns those not yet finished."""
        others = [seed for seed in self.manifest.seeds if seed not in seeds]
        order = [*self.manifest.seeds, *seeds] if others else seeds
        self.manifest.seeds = list(dict.fromkeys(order))
        finished = {record.seed for record in self.manifest.finished}
        return [seed for seed in self.manifest.seeds if seed not in finished]

    def note_platform(self, device: str, versions: dict[str, str]) -> None:
        """A run that goes on elsewhere lists both, as in "0.10.2, 0.11.0"."""

        def joined(earlier: str | None, now: str) -> str:
            return ", ".join(dict.fromkeys([*(earlier or now).split(", "), now]))

        manifest = self.manifest
        manifest.device = joined(manifest.device, device)
        manifest.versions = {k: joined(manifest.versions.get(k), v) for k, v in versions.items()}

    def checkpoint(self) -> checkpoints.Checkpoint | None:
        """The latest, unless it is left over from a group that has finished."""
        found = checkpoints.latest(self._checkpoints)
        finished = {record.seed for record in self.manifest.finished}
        return found if found and found.header.records[0].seed not in finished else None

    def begin(self, checkpoint: checkpoints.Checkpoint | None) -> None:
        """Drops what was written after the point that the run goes on from."""
        self._write_json("run.json", self.manifest)
        if not checkpoint:
            shutil.rmtree(self._checkpoints, ignore_errors=True)
        for pattern in (".*.json.*.partial", "seed_*/.*.partial"):
            for partial in self.path.glob(pattern):
                partial.unlink()
        with writing(self._log), self._log.open("ab") as file:
            kept = (checkpoint.header if checkpoint else self.manifest).log_bytes
            file.truncate(min(kept, file.tell()))

    def log(self, event: dict[str, Any]) -> None:
        with writing(self._log), self._log.open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")  # It writes NaN as null.

    def save_checkpoint(self, position: Position, seconds: dict[str, float]) -> None:
        header = checkpoints.Header(position.records, self._flush_log(), seconds)
        checkpoints.save(self._checkpoints, position.states, header)

    def keep_model(self, seed: int, steps: int, model: storage.Stored) -> None:
        with writing(path := kept_model_path(self.path, seed, steps)):
            path.parent.mkdir(exist_ok=True)
        storage.save(path, model)

    def save_seed(self, seed: int, model: storage.Stored, final: Evaluation) -> None:
        folder = self.path / f"seed_{seed}"
        confusion = np.zeros((len(model.class_names),) * 2, np.int32)
        np.add.at(confusion, (final.labels, final.predictions), 1)
        with writing(folder):
            folder.mkdir(exist_ok=True)
            with paths.replacing(folder / "confusion.npy") as file:
                np.save(file, confusion)
        storage.save(folder / "model.npz", model)

    def finish_group(self, records: list[Record], seconds: dict[str, float]) -> None:
        self.manifest.finished += records
        self.manifest.log_bytes, self.manifest.seconds = self._flush_log(), seconds
        self._write_json("run.json", self.manifest)
        shutil.rmtree(self._checkpoints, ignore_errors=True)

    def save_results(self, results: dict[str, Any]) -> None:
        self._write_json("results.json", results)

    def _flush_log(self) -> int:
        with writing(self._log), self._log.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def _write_json(self, name: str, value: Any) -> None:
        path, text = self.path / name, msgspec.json.format(msgspec.json.encode(value), indent=1)
        if not path.exists() or path.read_bytes() != text:
            with writing(path), paths.replacing(path) as file:
                file.write(text)


@contextlib.contextmanager
def claim(path: str | Path | None, name: str) -> Iterator[Path]:
    """Locks `path` or else a new folder under `runs/`. A run that never began leaves none."""
    folder = Path(path or "runs")
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not path:
            folder = paths.new_folder(folder, name)
            made.insert(0, folder)
        lock = filelock.FileLock(folder / ".lock")
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}. Wait, or set another --workdir.") from None
    except OSError as error:
        raise UserError(f"Cannot start a run there: {error}. Set another --workdir.") from None
    try:
        yield folder
    finally:
        lock.release()
        if not (folder / "run.json").exists():
            (folder / ".lock").unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for each in made:
                    each.rmdir()


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    with reading(path):
        contents = json.loads(path.read_bytes())
        storage.check_version(contents, newest_format)
    return contents


def read_manifest(folder: Path) -> Manifest:
    return msgspec.convert(read_json(folder / "run.json", FORMAT_VERSION), Manifest)


def model_path(folder: Path, seed: int | None) -> Path:
    """The model of that seed of a run, or of the first that finished well."""
    if not (folder / "run.json").exists():
        raise UserError(f"{folder} is a folder, but not that of a run: it has no run.json.")
    manifest = read_manifest(folder)
    good = {record.seed for record in manifest.finished if not record.diverged_at}
    seeds = [each for each in manifest.seeds if each in good]
    if not seeds or seed not in (None, *seeds):
        raise UserError(f"{folder} has finished models for these seeds only: {seeds}.")
    return folder / f"seed_{seeds[0] if seed is None else seed}" / "model.npz"


def kept_model_path(folder: Path, seed: int, steps: int) -> Path:
    return folder / f"seed_{seed}" / f"step_{steps}.npz"
