import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from protojax import gpm

update = jax.jit(gpm.update_basis)


def test_updates_match_the_authors(reference, float64):
    basis = gpm.empty_basis(8)
    for case in reference["gpm_updates"]:
        basis = gpm.update_basis(basis, jnp.array(case["inputs"]), case["threshold"])
        assert basis.rank == case["rank"]
        assert_allclose(np.eye(8) - gpm.project(basis, jnp.eye(8)), case["projector"], atol=1e-9)


@given(
    seed=st.integers(0, 1000),
    samples=st.sampled_from([5, 100]),
    thresholds=st.lists(st.floats(0, 1) | st.just(1.0), min_size=1, max_size=5),
)
def test_basis_is_orthonormal_captures_the_energy_and_projects(seed, samples, thresholds):
    rng, basis = np.random.default_rng(seed), gpm.empty_basis(70)
    for threshold in thresholds:
        inputs = jnp.array(rng.normal(size=(samples, 70)) * np.logspace(0, -2, 70))
        basis = update(basis, inputs, threshold)
        vectors = np.asarray(basis.vectors)[: basis.rank]
        assert_allclose(vectors @ vectors.T, np.eye(basis.rank), atol=1e-3)
        assert np.sum((inputs @ vectors.T) ** 2) >= (threshold - 1e-3) * np.sum(inputs**2)
    gradient = jax.jit(gpm.project)(basis, jnp.array(rng.normal(size=(70, 3))))
    assert_allclose(vectors @ gradient, 0, atol=1e-4)


def test_nothing_new_adds_nothing():
    inputs = jax.random.normal(jax.random.key(0), (5, 70))
    assert update(gpm.empty_basis(70), 0 * inputs, 1.0).rank == 0
    basis = update(update(gpm.empty_basis(70), inputs, 1.0), inputs, 1.0)
    assert basis.rank == 5
    assert np.isfinite(basis.vectors).all()
