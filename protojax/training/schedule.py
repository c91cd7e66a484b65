"""Cuts the streams of a group of seeds into chunks that they can take together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protojax.data.scenario import PADDING, Task, batched


class Chunk(NamedTuple):
    task: int
    indices: np.ndarray  # [width, steps, rows], padded along every axis.
    evaluate: np.ndarray  # [width]: which seeds are evaluated afterwards.
    ends_task: bool

    @property
    def steps(self) -> np.ndarray:
        return count_steps(self.indices)


def count_steps(indices: np.ndarray) -> np.ndarray:
    """How many batches of `[width, steps, rows]` are real, for each seed."""
    return np.count_nonzero(indices[..., 0] != PADDING, axis=1).astype(np.int32)


def stack(parts: Sequence[np.ndarray], shape: tuple[int, int, int]) -> np.ndarray:
    """Each seed's `[steps, rows]` indices, padded into one array."""
    indices = np.full(shape, PADDING, np.int32)
    for seed, part in enumerate(parts):
        indices[seed, : len(part)] = part
    return indices


def chunks(
    plans: Sequence[list[Task]],
    shape: tuple[int, int, int],
    evaluate_every: int | None,
    taken: Sequence[int],
) -> list[Chunk]:
    """Chunks of `shape`, for what follows each seed's first `taken` steps.

    Where a seed's are cut does not depend on the seeds beside it.
    """
    width, most_steps, rows = shape
    result, done, skip = [], np.pad(taken, (0, width - len(taken))), list(taken)
    for number, tasks in enumerate(zip(*plans, strict=True)):
        pieces = []
        for seed, task in enumerate(tasks):
            batches = batched(task.train, rows)
            pieces.append(_cut(batches[skip[seed] :], done[seed], most_steps, evaluate_every))
            skip[seed] = max(skip[seed] - len(batches), 0)
        # Seeds with shorter tasks wait at the start, so that all end the task together.
        for i in range(-max(map(len, pieces)), 0):
            parts = [each[i] if -i <= len(each) else each[0][:0] for each in pieces]
            indices, last = stack(parts, shape), i == -1
            steps = count_steps(indices)
            done += steps
            due = last | (done % evaluate_every == 0 if evaluate_every else False)
            result.append(Chunk(number, indices, (steps > 0) & due, last))
    return result


def _cut(batches: np.ndarray, done: int, most: int, every: int | None) -> list[np.ndarray]:
    pieces = []
    while len(batches):
        steps = min(most, every - done % every) if every else most
        pieces.append(batches[:steps])
        batches, done = batches[steps:], done + steps
    return pieces
