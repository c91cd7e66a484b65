"""Every method on whole streams, ordinary and awkward. One compilation serves them all."""

import copy
import functools

import chex
import jax
import numpy as np
import pytest

from protojax import config, setting, storage
from protojax.data import pipeline, scenario
from protojax.data.dataset import Split
from protojax.errors import UserError
from protojax.methods import METHODS
from protojax.training import loop, placement, programs
from protojax.training.stopwatch import Stopwatch

LEAST = {
    "finetune": 0.15,
    "pass": 0.3,
    **dict.fromkeys(["dvc", "gss", "icarl", "ppe", "rar"], 0.45),
}
SETTINGS = {
    "wisp": {"method.first_filters": 8, "method.second_filters": 16},
    "rar": {"method.iterations": 1, "method.learning_rate": 0.05},
    "scr": {"method.iterations": 1, "method.replay_rows": 20},
    **{name: {"method.iterations": 2, "method.learning_rate": 0.05} for name in ("pcr", "dvc")},
}
pytestmark = pytest.mark.parametrize("method", METHODS, scope="module")


def load(method, **fields):
    overrides = {"method.name": method, **SETTINGS.get(method, {}), **fields}
    small = {} if method == "wisp" else {"model.hidden": 50}
    return setting.load(config.check(config.load("cope_digits", small | overrides)))


@functools.lru_cache(maxsize=1)
def compiled(method):
    loaded, where = load(method), placement.Placement(tuple(jax.devices()[:1]), 1)
    return loaded, programs.build(loaded.learner, loaded.spec, (50, 10), where, lockstep=True)


def run(method, plan, train=None, every=None):
    loaded, functions = compiled(method)

    def feed(split, chunks):
        return (pipeline.gather(split, chunk) for chunk in chunks)

    data = loop.Data(train or loaded.dataset.train, loaded.dataset.test, 10, feed)
    position, quiet = loop.start(functions, [0]), {"log": copy.copy, "pause": lambda *_: None}
    states, (evaluation,) = loop.train(
        functions, data, {0: plan}, position, evaluate_every=every, stopwatch=Stopwatch(), **quiet
    )
    assert not position.records[0].diverged_at
    return storage.to_arrays(states), evaluation


def task(digits, counts):
    """So many training samples of each class, shuffled, and all their test samples."""
    rows = [np.flatnonzero(digits.train.labels == c)[:n] for c, n in counts.items()]
    train = np.random.default_rng(0).permutation(np.concatenate(rows))
    classes = np.array(list(counts))
    return scenario.Task(classes, train, np.flatnonzero(np.isin(digits.test.labels, classes)))


def test_it_learns_the_digits_however_often_it_is_evaluated(method):
    plan = compiled(method)[0].plan(0)
    (rarely, evaluation), (often, _) = run(method, plan), run(method, plan, every=13)
    chex.assert_trees_all_equal(rarely, often)
    assert evaluation.accuracy > LEAST.get(method, 0.7)


def test_one_class(method, digits):
    assert run(method, [task(digits, {3: 30})])[1].accuracy == 1


def test_a_class_with_one_sample_a_short_task_and_a_class_never_trained(method, digits):
    plan = [task(digits, {0: 1, 1: 2}), task(digits, {2: 100, 3: 0, 4: 100})]
    _, evaluation = run(method, plan)
    assert 3 in evaluation.labels
    assert set(evaluation.predictions) <= {0, 1, 2, 4}
    assert evaluation.accuracy > 0.2


def test_a_class_that_comes_back(method, digits):
    plan = [
        task(digits, {0: 50, 1: 50}),
        task(digits, {2: 50, 3: 50}),
        task(digits, {0: 99, 4: 99}),
    ]
    _, evaluation = run(method, plan)
    assert np.mean(evaluation.predictions[evaluation.labels == 0] == 0) > 0.5


@pytest.mark.parametrize("level", [0, 200])
def test_constant_images(method, digits, level):
    constant = Split(np.full_like(digits.train.inputs, level), digits.train.labels)
    plan = [task(digits, {0: 20, 1: 20}), task(digits, {2: 20})]
    assert set(run(method, plan, constant)[1].predictions) <= {0, 1, 2}


@pytest.mark.parametrize("size", [0, 3, 5000])
def test_any_memory_size_and_batches_of_one_work_or_are_refused(method, size):
    try:
        loaded = load(method, memory_size=size)
    except UserError as error:
        assert size < 10
        assert "memory_size" in str(error)
    else:
        state = jax.eval_shape(loaded.learner.init, jax.random.key(0))
        after, _ = jax.eval_shape(loaded.learner.step, state, loaded.spec.blank_batch(1))
        chex.assert_trees_all_equal_shapes(state, after)
