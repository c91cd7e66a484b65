import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from protojax import config
from protojax.learner import Batch, Spec
from protojax.prototypes import cosines


def batch(*classes):
    inputs = np.random.default_rng(classes).normal(size=(6, 12)).astype("f")
    return Batch(inputs, np.resize(classes, 6), np.ones(6, bool))


def ppe(**settings):
    overrides = {f"method.{name}": value for name, value in {"name": "ppe", **settings}.items()}
    learner = config.check(config.load("cope_digits", overrides)).learner(Spec((12,), "f", 4))
    return learner._make(f and jax.jit(f) for f in learner)


def stage(learner, state, steps, classes):
    for _ in range(steps):
        state, metrics = learner.step(state, batch(*classes))
    return state, metrics


@pytest.fixture(scope="module")
def learner():
    return ppe()


@pytest.fixture(scope="module")
def second_stage(learner):
    state, _ = stage(learner, learner.init(jax.random.key(0)), 10, (0, 1))
    state, metrics = learner.end_task(state, batch(0, 1))
    assert metrics["threshold"] == pytest.approx(0.8)
    return state


def test_later_stages_move_kernels_only_outside_the_bases(learner, second_stage):
    after, metrics = stage(learner, second_stage, 3, (2, 3))
    assert metrics["similarity"] > 0
    for name, layer in after.weights.network.items():
        old, basis = second_stage.weights.network[name], second_stage.bases[name]
        change = layer["kernel"] - old["kernel"]
        assert basis.rank > 0
        assert np.abs(basis.vectors @ change).max() < 1e-4 * np.abs(change).max()
        assert_array_equal(layer["bias"], old["bias"])
    assert_array_equal(after.weights.prototypes[:2], second_stage.weights.prototypes[:2])
    assert_array_equal(after.weights.classifier[:2], second_stage.weights.classifier[:2])


def test_warm_up_shrinks_after_a_short_stage(learner, second_stage):
    for steps, warm in [(7, False), (8, True)]:
        _, metrics = stage(learner, second_stage, steps, (2, 3))
        assert (metrics["contrastive"] > 0) == (metrics["prototype_ce"] > 0) == warm


@pytest.mark.parametrize(("cosine", "threshold"), [(0.95, 0.75), (0.0, 0.9)])
def test_threshold_follows_the_prototypes_up_to_its_cap(learner, second_stage, cosine, threshold):
    state, _ = stage(learner, second_stage, 1, (2, 3))
    vectors = np.zeros_like(state.weights.prototypes)
    vectors[:2, 0], vectors[2:, :2] = 3, (cosine, np.sqrt(1 - cosine**2))
    state = state._replace(weights=state.weights._replace(prototypes=vectors))
    assert learner.end_task(state, batch(2, 3))[1]["threshold"] == pytest.approx(threshold, 1e-5)


def test_a_fixed_threshold_holds_from_the_first_stage():
    learner = ppe(fixed_threshold=0.5, projection_head=False)
    state, _ = stage(learner, learner.init(jax.random.key(0)), 1, (0, 1))
    assert learner.end_task(state, batch(0, 1))[1]["threshold"] == 0.5


@pytest.mark.parametrize(
    ("settings", "near"),
    [
        ({}, True),
        ({"random_prototypes": True}, False),
        ({"random_prototypes": True, "prototype_momentum": 0, "average_momentum": 0}, True),
    ],
)
def test_where_a_prototype_is_after_one_step(settings, near):
    learner = ppe(**settings)
    state, _ = stage(learner, learner.init(jax.random.key(0)), 1, (0,))
    model = learner.prepare(state)
    mean = learner.embed(model, batch(0).inputs).mean(axis=0, keepdims=True)
    assert (cosines(mean, model.prototypes)[0, 0] > 0.9) == near


def test_momentum_prototypes_and_their_average_have_one_scale():
    learner = ppe(prototype_momentum=0.9)
    state, _ = stage(learner, learner.init(jax.random.key(0)), 1, (0,))
    assert np.linalg.norm(state.average.prototypes[0]) == pytest.approx(1, abs=0.01)


def test_the_prototype_rate_is_halved_after_the_given_steps(learner):
    start, _ = stage(learner, learner.init(jax.random.key(0)), 2, (0, 1))
    full, quarter = (
        each.step(start, batch(0, 1))[0].weights.prototypes - start.weights.prototypes
        for each in (learner, ppe(prototype_rate_halvings=(0, 1, 2)))
    )
    assert_allclose(full, 4 * quarter, atol=1e-5)
