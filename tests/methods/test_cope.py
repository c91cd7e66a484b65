import os
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from protojax import config
from protojax.learner import Batch, Spec
from protojax.training import placement, programs

BATCH = Batch(np.eye(4, dtype="f"), np.array([0, 0, 1, 1]), np.ones(4, bool))


def cope(memory_size=6, **settings):
    overrides = {f"method.{name}": value for name, value in {"iterations": 1, **settings}.items()}
    spec = Spec((4,), np.float32, 3, memory_size)
    return config.check(config.load("cope_digits", overrides)).learner(spec), spec


def first_step(learner, batch=BATCH):
    state = jax.jit(learner.init)(jax.random.key(0))
    return state, *jax.jit(learner.step)(state, batch)


@pytest.mark.parametrize("renormalize", [False, True])
def test_prototypes_move_toward_the_features_from_before_the_step(renormalize):
    learner, _ = cope(momentum=0.75, renormalize=renormalize)
    before, after, _ = first_step(learner)
    means = learner.embed(before.model, BATCH.inputs).reshape(2, 2, -1).mean(axis=1)
    expected = 0.75 * before.model.prototypes[:2] + 0.25 * means
    if renormalize:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(after.model.prototypes[:2], expected, atol=1e-6)
    assert_allclose(after.model.prototypes[2], before.model.prototypes[2], atol=1e-6)


def test_no_step_until_two_classes_are_seen():
    before, after, _ = first_step(cope()[0], BATCH._replace(labels=np.zeros(4, int)))
    jax.tree.map(np.testing.assert_array_equal, before.model.network, after.model.network)


@pytest.mark.parametrize(("off", "left"), [("attractor", "repellor"), ("repellor", "attractor")])
def test_a_term_can_be_switched_off(off, left):
    *_, metrics = first_step(cope(memory_size=0, **{off: False})[0])
    assert metrics["loss"] == metrics[left] > 0


@pytest.mark.parametrize(
    ("seeds", "splits_rows", "iterations"), [(1, False, 1), (1, True, 3), (2, False, 3)]
)
def test_a_step_does_not_copy_the_memory(seeds, splits_rows, iterations, monkeypatch):
    if (emitters := "xla_cpu_use_fusion_emitters") in os.environ["XLA_FLAGS"]:
        monkeypatch.setitem(programs.COMPILER_OPTIONS, emitters, True)  # As outside the tests.
    learner, spec = cope(memory_size=4321, iterations=iterations)
    where = placement.choose(seeds, splits_rows=splits_rows)
    text = programs.build(learner, spec, (100, 4), where, lockstep=True).train.as_text()
    in_loops = text.partition("\nENTRY")[0]
    assert "f32[4321,4]" in in_loops
    assert not re.search(r"= f32\[4321,4\]\S* copy\(", in_loops)
