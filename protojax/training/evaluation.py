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


class Evaluation(NamedTuple):
    accuracy: float
    task_accuracy: list[float | None]  # None for a task that the stream has not reached.
    labels: np.ndarray
    predictions: np.ndarray


def evaluate(
    programs: Programs,
    state: Tree,
    test: Split,
    plans: Sequence[list[Task]],
    reached: np.ndarray,
) -> list[Evaluation | None]:
    """Tests each seed on its `reached` classes (`[seeds, classes]`). None if that is no sample."""
    selections = [
        [task.test[classes[test.labels[task.test]]] for task in plan]
        for plan, classes in zip(plans, reached, strict=False)
    ]
    rows = [np.concatenate(tasks) for tasks in selections]
    predictions = classify(programs, programs.prepare(state), test, rows)

    def summarize(tasks: list[np.ndarray], labels: np.ndarray, predicted: np.ndarray) -> Evaluation:
        correct = predicted == labels
        by_task = np.split(correct, np.cumsum([len(task) for task in tasks])[:-1])
        task_accuracy = [float(part.mean()) if len(part) else None for part in by_task]
        return Evaluation(float(correct.mean()), task_accuracy, labels, predicted)

    return [
        summarize(tasks, test.labels[indices], predicted) if len(indices) else None
        for tasks, indices, predicted in zip(selections, rows, predictions, strict=True)
    ]


def classify(
    programs: Programs, predictor: Tree, split: Split, rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Each seed's predicted labels for its own rows of `split`."""
    width, (steps, batch_size) = programs.placement.width, programs.shapes.test
    batches = [batched(indices, batch_size) for indices in rows]
    parts = [np.empty((width, 0), np.int32)]
    for start in range(0, max(map(len, batches)), steps):
        pieces = [each[start : start + steps] for each in batches]
        indices = schedule.stack(pieces, (width, steps, batch_size))
        inputs = pipeline.gather(split, indices).inputs
        labels = programs.classify(predictor, inputs, schedule.count_steps(indices))
        parts.append(np.asarray(labels).reshape(width, -1))
    return [labels[: len(each)] for labels, each in zip(np.hstack(parts), rows, strict=False)]
