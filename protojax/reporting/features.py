"""A run's test data as its first seed's models see it."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from protojax import setting, storage
from protojax.data.dataset import read_rows
from protojax.errors import UserError
from protojax.learner import Tree
from protojax.online.compiled import compiled
from protojax.reporting import workdir
from protojax.reporting.runs import Run

_MOST_ROWS = 2000
_MOST_CLASSES = 200
_MOST_MODELS = 50


class Features(NamedTuple):
    """A sample of up to `_MOST_CLASSES` classes, numbered in the order of their arrival."""

    names: list[str]
    tasks: np.ndarray  # [classes]
    labels: np.ndarray  # [rows]
    vectors: np.ndarray  # [rows, features]
    prototypes: np.ndarray | None  # [classes, features]
    history: tuple[dict[str, Any], ...] = ()  # Evaluations, with the `cosines` of their models.

    def cosines(self) -> np.ndarray:
        """Between each prototype and the mean of its class's features."""
        means = [self.vectors[self.labels == each].mean(axis=0) for each in range(len(self.names))]
        return np.sum(normalize(np.array(means)) * normalize(self.prototypes), axis=1)

    def flattened(self) -> list[np.ndarray]:
        """The rows and the prototypes on one plane, by t-SNE."""
        points = np.vstack([self.vectors, *([] if self.prototypes is None else [self.prototypes])])
        if len(points) < 3 or not np.ptp(points, axis=0).any():
            raise UserError("Its features are too few or too alike.")
        # The cosine ignores that a mean of unit vectors is shorter than they are.
        tsne = TSNE(
            perplexity=min(30, (len(points) - 1) / 3),
            metric="cosine" if points.shape[1] > 2 else "euclidean",
            init="random",
            max_iter=500,
            random_state=0,
        )
        return np.split(tsne.fit_transform(points), [len(self.vectors)])


def of(run: Run) -> Features:
    """Reads the data again, since a run's folder holds none of it."""
    model = storage.load(workdir.model_path(run.path, seed := run.seeds[0]))
    loaded = setting.load(model.config)
    if loaded.dataset.fingerprint != run.data_fingerprint:
        raise UserError(f"The data in {model.config.data.source} has changed since the run.")
    plan, labels = loaded.plan(seed), loaded.test_split.labels
    test = np.concatenate([task.test for task in plan])
    tasks = {label: number for number, task in enumerate(plan) for label in task.classes}
    classes = np.array(list(tasks))[np.isin(list(tasks), labels[test])]
    classes = classes[:: -(-len(classes) // _MOST_CLASSES)]
    groups = [test[labels[test] == each][: _MOST_ROWS // len(classes)] for each in classes]

    rows = np.concatenate(groups)
    inputs = read_rows(loaded.data([plan[0]._replace(train=rows[:0], test=rows)]).test.inputs, rows)
    functions = compiled(model.config, model.spec)
    prototypes = functions.learner.prototypes and jax.jit(functions.learner.prototypes)

    def seen_by(state: Tree) -> Features:
        return Features(
            names=[run.class_names[each] for each in classes],
            tasks=np.array([tasks[each] for each in classes]),
            labels=np.repeat(np.arange(len(classes)), list(map(len, groups))),
            vectors=functions.apply("embed", functions.prepare(state), inputs),
            prototypes=np.asarray(prototypes(state))[classes] if prototypes else None,
        )

    def kept(event: dict[str, Any]) -> Path:
        return workdir.kept_model_path(run.path, seed, event["step"])

    def with_cosines(event: dict[str, Any]) -> dict[str, Any]:
        return {**event, "cosines": seen_by(storage.load(kept(event)).state).cosines()}

    events = [event for event in run.events("evaluate")[0] if prototypes and kept(event).exists()]
    events = events[:: 1 + len(events) // _MOST_MODELS]
    return seen_by(model.state)._replace(history=tuple(map(with_cosines, events)))
