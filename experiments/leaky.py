"""PPE under its published test protocol, in which a prediction depends on its batch.

Batch norm takes its statistics from the test batch, whose 64 images are all of one task. That
leaks the task, so the library never predicts this way.
"""

import jax
import numpy as np

from protojax import setting, storage
from protojax.data import pipeline, scenario
from protojax.methods import ppe
from protojax.models import MODELS, calls
from protojax.prototypes import cosines
from protojax.reporting import workdir

ROWS = 64


def accuracy_matrices(folder, seeds):
    """For each seed, the accuracy on each task after each task whose model was kept."""
    loaded = setting.load(storage.load(workdir.model_path(folder, None)).config)
    config = loaded.config
    network = MODELS[config.model.name].make(config.model.settings)

    @jax.jit
    def count_right(model, batch):
        inputs = ppe.standardize(config.method.settings, batch.inputs)
        features, _ = calls.train(network, model.network.params, inputs, batch.mask)
        scores = jax.numpy.where(model.seen, cosines(features, model.prototypes), -np.inf)
        return (batch.mask & (scores.argmax(axis=1) == batch.labels)).sum()

    def accuracy(model, task):
        batches = (pipeline.gather(loaded.test_split, i) for i in scenario.batched(task.test, ROWS))
        return sum(int(count_right(model, batch)) for batch in batches) / len(task.test)

    def matrix(seed):
        plan = loaded.plan(seed)
        paths = {len(plan): workdir.model_path(folder, seed)}
        if config.run.keep_models:
            ends = enumerate(np.cumsum(loaded.task_steps(plan)), start=1)
            paths = {tasks: workdir.kept_model_path(folder, seed, steps) for tasks, steps in ends}
        result = np.full((len(plan), len(plan)), np.nan)
        for tasks, path in paths.items():
            model = loaded.learner.prepare(storage.load(path).state)
            result[tasks - 1, :tasks] = [accuracy(model, task) for task in plan[:tasks]]
        return result

    return [matrix(seed) for seed in seeds]
