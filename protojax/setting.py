"""A config made concrete: its data loaded, its streams planned and its learner built."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protojax.config import Checked
from protojax.data import embeddings, images, scenario, sources
from protojax.data.dataset import Dataset, Split
from protojax.errors import UserError
from protojax.learner import Learner, Spec
from protojax.models.backbone import Backbone
from protojax.training import loop


class Setting(NamedTuple):
    config: Checked
    dataset: Dataset
    backbone: Backbone | None
    spec: Spec
    learner: Learner

    @property
    def image_shape(self) -> images.Shape | None:
        shape = self.dataset.train.inputs.shape[1:]
        return shape if len(shape) == 3 else None

    @property
    def tested_on(self) -> str:
        own = "held_out" if self.dataset.held_out else "test"
        return "validation" if self.config.data.validation else own

    @property
    def test_split(self) -> Split:
        return scenario.test_split(self.dataset, self.config.data)

    def plan(self, seed: int) -> list[scenario.Task]:
        return scenario.plan(self.dataset, self.config.data, seed)

    def task_steps(self, plan: list[scenario.Task]) -> tuple[int, ...]:
        return tuple(math.ceil(len(task.train) / self.config.data.batch_size) for task in plan)

    def data(self, tasks: Sequence[scenario.Task]) -> loop.Data:
        """The splits as the learner sees them. A backbone embeds the rows that `tasks` use."""
        train, test = self.dataset.train, self.test_split
        if self.backbone:
            names = [
                [self.dataset.fingerprint, "train" if s is train else "test"] for s in (train, test)
            ]
            _, train_rows, test_rows = map(np.concatenate, zip(*tasks, strict=True))
            train = embeddings.embedded(train, names[0], self.backbone, train_rows)
            test = embeddings.embedded(test, names[1], self.backbone, test_rows)
        return loop.Data(train, test, self.spec.num_classes)


def load(config: Checked) -> Setting:
    stream, backbone = config.data, config.backbone()
    sizing = images.Sizing(stream.image_size)
    dataset = sources.load(
        stream.source, sizing._replace(default_side=backbone.side) if backbone else sizing
    )
    shape, dtype = dataset.train.inputs.shape[1:], dataset.train.inputs.dtype
    if backbone:
        if len(shape) != 3:
            raise UserError(f"{config.model.name} needs images, and {stream.source} has vectors.")
        shape, dtype = (backbone.width,), np.dtype(np.float32)
    config = config.completed(shape, backbone)
    config.check_memory_size(len(dataset.class_names))
    spec = config.spec(shape, dtype, len(dataset.class_names))
    learner = config.learner(spec)
    if learner.end_task is not None and not stream.has_task_ends:
        raise UserError(
            f"{config.method.name} must be told where tasks end, and this stream has no such "
            "points. Unset data.blend and data.iid, or choose a task-free method such as cope."
        )
    return Setting(config, dataset, backbone, spec, learner)
