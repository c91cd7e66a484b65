"""Layers that methods put in place of a network's last one."""

from typing import NamedTuple

import flax.linen as nn
from jax import Array

from protojax.models.layers import linear, torch_uniform
from protojax.prototypes import cosines


class Outputs(NamedTuple):
    features: Array  # Of the network without its last layer.
    head: Array


class Headed(nn.Module):
    trunk: nn.Module
    head: nn.Module

    def __call__(self, inputs: Array, mask: Array | None) -> Outputs:
        features = self.trunk(inputs, mask)
        return Outputs(features, self.head(features))


def replace_last_layer(network: nn.Module, head: nn.Module) -> Headed:
    return Headed(network.clone(features=None) if hasattr(network, "features") else network, head)


class Linear(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return linear(x, self.outputs)


class Cosine(nn.Module):
    """The cosine with a learned proxy of each class, over a temperature."""

    classes: int
    temperature: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        proxies = self.param("proxies", torch_uniform(x.shape[1]), (self.classes, x.shape[1]))
        return cosines(x, proxies) / self.temperature


class Projection(nn.Module):
    """Two layers, for a contrastive loss."""

    outputs: int = 128

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return linear(nn.relu(linear(x, x.shape[1])), self.outputs)


class Joint(nn.Module):
    """Makes one row of logits from those of two views."""

    hidden: int = 128

    @nn.compact
    def __call__(self, first: Array, second: Array) -> Array:
        x = nn.relu(linear(first, self.hidden) + linear(second, self.hidden))
        return linear(x, first.shape[1])
