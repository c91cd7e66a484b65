import chex
import jax
import numpy as np
from numpy.testing import assert_allclose

from protojax.learner import Batch, Spec
from protojax.methods import ppe_frozen
from protojax.models import mlp


def test_the_network_freezes_and_stale_features_then_weigh_as_one_row():
    network, spec = mlp.make(mlp.Settings(hidden=8, features=4)), Spec((5,), "f", 3)
    learner = ppe_frozen.make(ppe_frozen.Settings(learning_steps=2), network, spec).map(jax.jit)
    inputs = np.random.default_rng(0).normal(size=(4, 6, 5)).astype("f")
    states = [learner.init(jax.random.key(0))]
    for rows, label in zip(inputs, (0, 1, 0, 2), strict=True):
        states.append(learner.step(states[-1], Batch(rows, np.full(6, label), np.ones(6, bool)))[0])

    assert [int(state.encoder.step) for state in states] == [0, 1, 2, 2, 2]
    chex.assert_trees_all_equal(states[2].encoder, states[4].encoder)
    assert states[4].moments.counts.tolist() == [1 + 6, 6, 6]
    features = learner.embed(learner.prepare(states[4]), inputs[3])
    assert_allclose(learner.prototypes(states[4])[2], features.mean(axis=0), atol=1e-6)
