"""Checkpoints of a group of seeds, through Orbax."""

import functools
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import msgspec
import numpy as np

from protojax import storage
from protojax.errors import first_line, writing
from protojax.learner import Tree, Waiting
from protojax.training.loop import Position, Record
from protojax.training.placement import Placement

FORMAT_VERSION = 1

_KEPT = 2


class Header(NamedTuple):
    records: list[Record]
    log_bytes: int  # Of metrics.jsonl.
    seconds: dict[str, float]


class Checkpoint(NamedTuple):
    header: Header
    arrays: dict[str, np.ndarray]

    def position(
        self, shapes: Tree, placement: Placement, latest: Callable[[Record, int], np.ndarray]
    ) -> Position:
        """The group, back on its devices.

        Args:
            shapes: Of the stacked states.
            placement: Where they go.
            latest: Reads so many of the inputs that a seed met last.
        """
        records = self.header.records
        seeds = np.resize(np.arange(len(records)), placement.width)

        def refill(waiting: Waiting) -> Waiting:
            inputs = np.array(waiting.inputs)
            for i, mask in enumerate(np.asarray(waiting.mask)):
                inputs[i, mask] = latest(records[seeds[i]], int(mask.sum()))
            return waiting._replace(inputs=inputs)  # type: ignore[arg-type]

        states = storage.from_arrays({k: v[seeds] for k, v in self.arrays.items()}, shapes)
        return Position(jax.device_put(_map_waiting(refill, states), placement.sharding), records)


def save(folder: Path, states: Tree, header: Header) -> None:
    """Writes a checkpoint, and only then deletes all but the latest two."""
    states = _map_waiting(lambda each: each._replace(inputs=np.zeros_like(each.inputs)), states)
    arrays = {k: v[: len(header.records)] for k, v in storage.to_arrays(states).items() if v.size}
    text = msgspec.json.encode({"format_version": FORMAT_VERSION, **header._asdict()})
    path = folder / str(sum(record.steps for record in header.records))
    with writing(path):
        try:
            contents = {"header": np.frombuffer(text, np.uint8), **arrays}
            checkpointer().save(path.resolve(), contents, force=True)
        except ValueError as error:  # How Orbax's store reports a failed write.
            full = "No space left" in str(error)
            raise OSError("No space left on device" if full else first_line(error)) from None
        finally:
            for stale in set(folder.glob("*")) - set(_newest_first(folder)[:_KEPT]):
                shutil.rmtree(stale, ignore_errors=True)


def latest(folder: Path) -> Checkpoint | None:
    """The newest one that is whole."""
    for path in _newest_first(folder):
        try:
            arrays = checkpointer().restore(path.resolve())
            header = json.loads(arrays.pop("header").tobytes())
        except Exception:  # Orbax raises many kinds.
            print(f"{path} is damaged, so the run goes on from before it.", file=sys.stderr)
            continue
        storage.check_version(header, FORMAT_VERSION, path)
        records = [Record(**each) for each in header["records"]]
        return Checkpoint(Header(records, header["log_bytes"], header["seconds"]), arrays)
    return None


@functools.cache
def checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Weights hardly compress, and trying doubles the time.
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))


def _newest_first(folder: Path) -> list[Path]:
    finished = [path for path in folder.glob("*") if path.name.isdigit()]
    return sorted(finished, key=lambda path: -int(path.name))


def _map_waiting(change: Callable[[Any], Waiting], tree: Tree) -> Tree:
    def waits(node: Any) -> bool:
        return isinstance(node, Waiting)

    return jax.tree.map(lambda node: change(node) if waits(node) else node, tree, is_leaf=waits)
