"""The ways in which methods call a network, as pure functions of its variables."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from protojax import sharding
from protojax.learner import Spec, Tree, as_float
from protojax.models.convolution import patches
from protojax.models.layers import STATISTICS, Conv

type LayerName = str  # The path of a layer in the parameters, joined by slashes.

_STATISTICS_MOMENTUM = 0.9


class Variables(NamedTuple):
    params: Tree
    statistics: Tree


def init(network: nn.Module, key: Array, spec: Spec) -> Variables:
    variables = network.lazy_init(key, _one_input(spec), None)
    return Variables(variables.get("params", {}), variables.get(STATISTICS, {}))


def feature_width(network: nn.Module, spec: Spec) -> int:
    features, _ = jax.eval_shape(
        lambda key, x: network.init_with_output(key, x, None), jax.random.key(0), _one_input(spec)
    )
    return features.shape[-1]


def train(network: nn.Module, params: Tree, inputs: Array, mask: Array) -> tuple[Tree, Tree]:
    """Features under the statistics of the rows in `mask`, and those statistics."""
    return sharding.over_rows(partial(_train, network), params, inputs, mask)


def infer(network: nn.Module, variables: Variables, inputs: Array) -> Tree:
    """Features under stored statistics: no row depends on another."""
    collections = {"params": variables.params, STATISTICS: variables.statistics}
    return network.apply(collections, inputs, None)


def descend(variables: Variables, gradients: Tree, statistics: Tree, rate: float) -> Variables:
    """One step of SGD, and of the running statistics toward those of its batch."""
    return Variables(
        optax.tree.add_scale(variables.params, -rate, gradients),
        optax.incremental_update(statistics, variables.statistics, 1 - _STATISTICS_MOMENTUM),
    )


def trace_layers(
    network: nn.Module, params: Tree, inputs: Array, mask: Array, rows: int
) -> tuple[Array, dict[LayerName, Array]]:
    """Like `train`, but returns the features and what each kernel multiplied.

    That is `[vectors, fan_in]` per layer, from the first `rows` rows, with zeros for padding.
    """
    layer_inputs = {}

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, Conv | nn.Dense) and context.method_name == "__call__":
            x = args[0][:rows]
            x = jnp.where(mask[:rows].reshape(-1, *[1] * (x.ndim - 1)), x, 0)
            x = patches(x, layer.size, layer.stride) if isinstance(layer, Conv) else x
            layer_inputs["/".join(layer.path)] = x.reshape(-1, x.shape[-1])
        return call(*args, **kwargs)

    with nn.intercept_methods(record):
        features, _ = _train(network, params, inputs, mask)
    return features, layer_inputs


def _train(network: nn.Module, params: Tree, inputs: Array, mask: Array) -> tuple[Array, Tree]:
    features, updates = network.apply({"params": params}, inputs, mask, mutable=[STATISTICS])
    return features, updates.get(STATISTICS, {})


def _one_input(spec: Spec) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: as_float(spec.blank_inputs(1)))
