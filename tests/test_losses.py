import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from protojax import losses
from protojax.prototypes import normalize


def arrays(case, *names):
    return [jnp.array(case[name]) for name in names]


@pytest.mark.parametrize("number", range(5))
def test_ppp_matches_the_authors(reference, float64, number):
    case = reference["ppp_loss"][number]
    args = arrays(case, "features", "labels", "prototypes", "seen")
    terms = jax.jit(losses.ppp_terms)(*args, temperature=case["temperature"])
    with_gradient = jax.jit(jax.value_and_grad(losses.ppp_loss))
    loss, gradient = with_gradient(*args, temperature=case["temperature"])
    assert_allclose(terms, (case["attractor"], case["repellor"]), atol=1e-9)
    assert_allclose(loss, case["loss"], atol=1e-9)
    assert_allclose(gradient, case["grad_features"], atol=1e-9)


def test_ppe_prototype_loss_matches_the_authors(reference, float64):
    (case,) = reference["ppe_prototype_loss"]
    args = arrays(case, "features", "labels", "prototypes")
    loss, gradients = jax.value_and_grad(losses.ppe_prototype_loss, (0, 2))(*args)
    assert_allclose(loss, case["loss"], atol=1e-9)
    assert_allclose(gradients[1], case["grad_prototypes"], atol=1e-9)
    assert not gradients[0].any()


def test_supcon_matches_the_authors(reference, float64):
    (case,) = reference["supcon_loss"]
    args = arrays(case, "features", "labels")
    loss, gradient = jax.value_and_grad(losses.supcon_loss)(*args, temperature=case["temperature"])
    assert_allclose(loss, case["loss"], atol=1e-9)
    assert_allclose(gradient, case["grad_features"], atol=1e-9)


def test_ppp_without_pseudo_prototypes_by_hand():
    # Each row is on its own prototype and orthogonal to the other: every P is e / (e + 1).
    eye, seen = jnp.eye(2), jnp.ones(2, bool)
    terms = losses.ppp_terms(eye, jnp.arange(2), eye, seen, temperature=1, pseudo_prototypes=False)
    assert_allclose(terms, [np.log1p(np.exp(-1))] * 2, rtol=1e-6)


def test_ppp_is_flat_until_two_classes_are_seen():
    features, seen = normalize(jnp.arange(6.0).reshape(3, 2)), jnp.array([False, True])
    loss, gradient = jax.value_and_grad(losses.ppp_loss)(
        features, jnp.ones(3, int), jnp.eye(2), seen, temperature=0.1
    )
    assert_allclose(loss, 0, atol=1e-6)
    assert not gradient.any()


def test_similarity_loss_by_hand():
    features, targets = jnp.array([[2.0, 0.0]]), jnp.array([[3.0, 4.0]])
    for classes, expected in [([1, 1], 0.6), ([1, 0], 0.4), ([0, 0], 0)]:
        loss = losses.ppe_similarity_loss(features, targets, jnp.eye(2), jnp.array(classes, bool))
        assert_allclose(loss, expected, rtol=1e-6)


def test_cross_entropy_ignores_other_classes():
    logits, classes = jnp.array([[0.0, 0.0, 99.0]]), jnp.array([True, True, False])
    assert_allclose(losses.cross_entropy(logits, jnp.array([1]), classes), np.log(2), rtol=1e-6)


PROTOTYPES, ALL = jnp.vstack([jnp.eye(2, 3), -jnp.eye(2, 3)]), jnp.ones(4, bool)
LOSSES = {
    "ppp": lambda f, p, y, mask: losses.ppp_loss(
        normalize(f), y, p, ALL, temperature=0.05, mask=mask
    ),
    "prototype": lambda f, p, y, mask: losses.ppe_prototype_loss(f, y, p, mask=mask),
    "similarity": lambda f, p, y, mask: losses.ppe_similarity_loss(f, f + 1, p, ALL, mask=mask),
    "supcon": lambda f, p, y, mask: losses.supcon_loss(f, y, temperature=0.05, mask=mask),
    "cross_entropy": lambda f, p, y, mask: losses.cross_entropy(f @ p.T / 0.05, y, ALL, mask=mask),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("labels", [[0, 0, 0, 0], [0, 1, 2, 3], [2, 2, 0, 0]])
@pytest.mark.parametrize("features", [PROTOTYPES, -PROTOTYPES, 0 * PROTOTYPES])
def test_finite_in_float32(name, labels, features):
    result = jax.value_and_grad(LOSSES[name], (0, 1))(features, PROTOTYPES, jnp.array(labels), None)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(result))


@pytest.mark.parametrize("name", LOSSES)
def test_padding_changes_nothing(name):
    features, labels = jax.random.normal(jax.random.key(0), (6, 3)), jnp.array([0, 1, 1, 0, 1, 3])
    loss = jax.value_and_grad(LOSSES[name])
    plain, plain_gradient = loss(features[:4], PROTOTYPES, labels[:4], None)
    padded, gradient = loss(features, PROTOTYPES, labels, jnp.arange(6) < 4)
    assert_allclose(padded, plain, rtol=1e-5)
    assert_allclose(gradient, np.pad(plain_gradient, ((0, 2), (0, 0))), atol=1e-5)
