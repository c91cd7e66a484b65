"""Scenarios: which samples a learner meets, and in what order. A plan is only indices."""

import dataclasses
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from protojax.data.dataset import Dataset, Split, hold_out
from protojax.data.images import LARGEST_SIDE
from protojax.errors import UserError
from protojax.ranges import Fraction, PositiveCount, ProperFraction, RowCount

PADDING = -1  # An index that stands for no sample.


@dataclasses.dataclass(frozen=True)
class Settings:
    source: str
    image_size: Annotated[int, Meta(ge=1, le=LARGEST_SIDE)] | None = None
    tasks: PositiveCount = 5
    batch_size: RowCount = 10
    samples_per_task: PositiveCount | tuple[PositiveCount, ...] | None = None
    test_samples_per_task: PositiveCount | None = None
    shuffle_classes: bool = False
    iid: bool = False
    epochs: Annotated[int, Meta(ge=1, le=1000)] = 1
    blend: Fraction = 0.0
    validation: ProperFraction = 0.0

    @property
    def has_task_ends(self) -> bool:
        return not self.blend and not self.iid


class Task(NamedTuple):
    classes: np.ndarray
    train: np.ndarray  # Indices into the training split, in stream order.
    test: np.ndarray  # Indices into `test_split(...)`.


def test_split(dataset: Dataset, settings: Settings) -> Split:
    """The split that accuracy is measured on: with validation, the training data itself."""
    if settings.validation:
        return dataset.train
    if dataset.test is None:
        raise UserError(
            f"{settings.source!r} has no labelled test data. "
            "Hold out a part of its training data with data.validation=0.1."
        )
    return dataset.test


def plan(dataset: Dataset, settings: Settings, seed: int) -> list[Task]:
    """The stream of one seed. What is held out for testing does not depend on the seed."""
    rng = np.random.default_rng(seed)
    labels, test_labels = dataset.train.labels, test_split(dataset, settings).labels
    train, test = np.arange(len(labels)), np.random.default_rng(0).permutation(len(test_labels))
    if settings.validation:
        train, test = hold_out(labels, settings.validation)

    tasks = []
    groups = _class_groups(len(dataset.class_names), settings, rng)
    for number, (classes, cap) in enumerate(zip(groups, _caps(settings), strict=True), start=1):
        task = Task(
            classes=classes,
            train=rng.permutation(train[np.isin(labels[train], classes)])[:cap],
            test=test[np.isin(test_labels[test], classes)][: settings.test_samples_per_task],
        )
        if not len(task.train) or not len(task.test):
            missing = "test" if len(task.train) else "training"
            raise UserError(f"Task {number} has no {missing} samples. Lower data.tasks.")
        tasks.append(task)

    if settings.iid:
        whole = Task(*map(np.concatenate, zip(*tasks, strict=True)))
        epochs = [rng.permutation(whole.train) for _ in range(settings.epochs)]
        return [whole._replace(train=np.concatenate(epochs))]
    if settings.epochs > 1:
        raise UserError("data.epochs is for the offline reference only. Set data.iid=True as well.")
    return _blend(tasks, settings.blend, rng) if settings.blend else tasks


def consumed(plan: list[Task], rows: int, steps: int) -> np.ndarray:
    """The samples of the stream's first `steps` batches."""
    indices = np.concatenate([batched(task.train, rows) for task in plan])[:steps]
    return indices[indices != PADDING]


def batched(indices: np.ndarray, rows: int) -> np.ndarray:
    """`[batches, rows]`, with the last batch padded."""
    return np.pad(indices, (0, -len(indices) % rows), constant_values=PADDING).reshape(-1, rows)


def _class_groups(count: int, settings: Settings, rng: np.random.Generator) -> list[np.ndarray]:
    """Earlier tasks take one class more where the classes do not divide evenly."""
    if settings.tasks > count:
        raise UserError(f"data.tasks={settings.tasks} is more than the {count} classes. Lower it.")
    order = rng.permutation(count) if settings.shuffle_classes else np.arange(count)
    return np.array_split(order, settings.tasks)


def _caps(settings: Settings) -> tuple[int | None, ...]:
    caps = settings.samples_per_task
    if not isinstance(caps, tuple):
        return (caps,) * settings.tasks
    if len(caps) != settings.tasks:
        raise UserError(
            f"data.samples_per_task lists {len(caps)} caps for {settings.tasks} tasks. "
            "Give one number, or one for each task."
        )
    return caps


def _blend(tasks: list[Task], blend: float, rng: np.random.Generator) -> list[Task]:
    """Moves each sample by up to `blend / 2` of a task either way, so that neighbours overlap."""
    lengths = [len(task.train) for task in tasks]
    times = np.concatenate([i + np.arange(n) / n for i, n in enumerate(lengths)])
    times += blend * rng.uniform(-0.5, 0.5, len(times))
    stream = np.concatenate([task.train for task in tasks])[np.argsort(times)]
    parts = np.split(stream, np.cumsum(lengths)[:-1])
    return [task._replace(train=part) for task, part in zip(tasks, parts, strict=True)]
