import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from protojax.errors import UserError
from protojax.learner import Spec
from protojax.models import calls, resnet
from protojax.models.layers import BatchNorm
from protojax.training import placement

PPE_NETWORK = resnet.make(resnet.Settings(grid=2, features=None))


def test_batch_norm_matches_flax_on_the_real_rows(float64):
    rng = np.random.default_rng(0)
    x, g, mask = rng.normal(2, 3, (6, 3, 3, 5)), rng.normal(size=(4, 3, 3, 5)), jnp.arange(6) < 4
    params = {"scale": rng.normal(size=5), "bias": rng.normal(size=5)}

    def ours(params, x):
        return calls.train(BatchNorm(), params, x, mask)[0][:4]

    def flax(params, x):
        return nn.BatchNorm(False).apply({"params": params}, x[:4], mutable=True)[0]

    (got, got_vjp), (expected, expected_vjp) = (jax.vjp(f, params, x) for f in (ours, flax))
    chex.assert_trees_all_close((got, got_vjp(g)), (expected, expected_vjp(g)), atol=1e-9)

    _, statistics = calls.train(BatchNorm(), params, x, mask)
    assert_allclose(statistics["var"], x[:4].var((0, 1, 2), ddof=1))
    stored = nn.BatchNorm(True).apply({"params": params, "batch_stats": statistics}, x)
    assert_allclose(calls.infer(BatchNorm(), calls.Variables(params, statistics), x), stored)


@pytest.mark.parametrize("shape", [(32, 32, 3), (84, 84, 3), (8, 8, 1), (21, 40, 4)])
def test_feature_width_is_the_same_for_any_image(shape):
    assert calls.feature_width(PPE_NETWORK, Spec(shape, np.uint8, 2)) == 640


def test_resnet_refuses_vectors():
    with pytest.raises(UserError, match="needs images"):
        calls.feature_width(PPE_NETWORK, Spec((8,), np.float32, 2))


def test_all_twenty_convolutions_are_traced():
    def trace(key):
        params, _ = calls.init(PPE_NETWORK, key, Spec((32, 32, 3), np.uint8, 2))
        x = jnp.zeros((4, 32, 32, 3))
        return calls.trace_layers(PPE_NETWORK, params, x, jnp.ones(4, bool), 1)[1]

    layers = jax.eval_shape(trace, jax.random.key(0))
    assert len(layers) == 20
    assert sum(x.shape[1] for x in layers.values()) == 10347 - 640


def test_splitting_rows_over_devices_changes_nothing(float64):
    network = resnet.make(resnet.Settings(width=2, features=3))
    params, _ = jax.jit(lambda k: calls.init(network, k, Spec((9, 9, 3), np.uint8, 2)))(
        jax.random.key(0)
    )
    params = jax.tree.map(lambda x: np.asarray(x, float)[None], params)
    x = np.random.default_rng(0).normal(size=(1, 6, 9, 9, 3))

    def loss(params, x):
        features, statistics = calls.train(network, params, x, jnp.arange(6) < 5)
        return jnp.sum(jnp.sin(features[:5].cumsum(axis=0))), statistics

    def run(where):
        mapped = where.map(jax.value_and_grad(loss, has_aux=True))
        return jax.device_get(jax.jit(mapped, in_shardings=where.sharding)(params, x))

    split, whole = (placement.choose(1, splits_rows=choice) for choice in (True, False))
    assert (len(split.devices), len(whole.devices)) == (2, 1)
    chex.assert_trees_all_close(run(split), run(whole), atol=1e-8)
