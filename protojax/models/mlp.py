"""The multilayer perceptron of the CoPE paper."""

import dataclasses
from functools import partial

import flax.linen as nn
from jax import Array

from protojax.ranges import Count, PositiveCount


@dataclasses.dataclass(frozen=True)
class Settings:
    hidden: PositiveCount = 400
    layers: Count = 2
    features: PositiveCount = 100


class MLP(nn.Module):
    hidden: int
    layers: int
    features: int | None

    @nn.compact
    def __call__(self, inputs: Array, mask: Array | None = None) -> Array:
        dense = partial(nn.Dense, kernel_init=nn.initializers.xavier_uniform())
        x = inputs.reshape(len(inputs), -1)
        for _ in range(self.layers):
            x = nn.relu(dense(self.hidden)(x))
        return x if self.features is None else dense(self.features)(x)


def make(settings: Settings) -> MLP:
    return MLP(settings.hidden, settings.layers, settings.features)
