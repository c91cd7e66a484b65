"""Accuracy on the classes that a stream has reached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protojax.data import pipeline
from protojax.data.dataset import Split
from protojax.data.scenario import Task, batched
from protojax.learner import Tree
from protojax.training import schedule
from protojax.training.programs import Programs

_CALIBRATION_BINS = 15


class Evaluation(NamedTuple):
    """One seed's answers, on the test samples of one task after another."""

    task_sizes: list[int]
    labels: np.ndarray
    predictions: np.ndarray
    probabilities: np.ndarray  # Of the predicted class.

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.labels))

    @property
    def task_accuracy(self) -> list[float | None]:
        """None for a task that the stream has not reached."""
        parts = np.split(self.predictions == self.labels, np.cumsum(self.task_sizes)[:-1])
        return [float(part.mean()) if len(part) else None for part in parts]

    @property
    def calibration_error(self) -> float:
        """The mean gap between probability and accuracy, within equal bins of probability."""
        gaps = self.probabilities - (self.predictions == self.labels)
        sums, _ = np.histogram(self.probabilities, _CALIBRATION_BINS, (0, 1), weights=gaps)
        return float(np.abs(sums).sum() / len(gaps))


def evaluate(
    programs: Programs, state: Tree, test: Split, plans: Sequence[list[Task]], reached: np.ndarray
) -> list[Evaluation]:
    """Tests each seed on its `reached` classes (`[seeds, classes]`)."""
    selections = [
        [task.test[reached[i, test.labels[task.test]]] for task in plan]
        for i, plan in enumerate(plans)
    ]
    rows = [np.concatenate(tasks) for tasks in selections]
    answers = _classify(programs, programs.prepare(state), test, rows)
    return [
        Evaluation(
            [len(task) for task in selections[i]],
            test.labels[indices],
            *(answer[i, : len(indices)] for answer in answers),
        )
        for i, indices in enumerate(rows)
    ]


def _classify(
    programs: Programs, predictor: Tree, split: Split, rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Labels and probabilities for each seed's own rows of `split`, padded to one length."""
    width, (steps, batch_size) = programs.placement.width, programs.shapes.test
    batches = [batched(indices, batch_size) for indices in rows]
    chunks = []
    for start in range(0, max(1, *map(len, batches)), steps):
        pieces = [each[start : start + steps] for each in batches]
        indices = schedule.stack(pieces, (width, steps, batch_size))
        inputs = pipeline.gather(split, indices).inputs
        answers = programs.classify(predictor, inputs, schedule.count_steps(indices))
        chunks.append([np.asarray(answer).reshape(width, -1) for answer in answers])
    return [np.hstack(parts) for parts in zip(*chunks, strict=True)]
