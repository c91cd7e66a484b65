"""The reduced ResNet-18 (Lopez-Paz and Ranzato, 2017), for images of any size."""

import dataclasses
import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from protojax.errors import UserError
from protojax.models.layers import BatchNorm, Conv, linear
from protojax.ranges import PositiveCount


@dataclasses.dataclass(frozen=True)
class Settings:
    width: PositiveCount = 20
    grid: PositiveCount = 1
    features: PositiveCount | None = 256


class Block(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, mask: Array | None) -> Array:
        y = nn.relu(BatchNorm()(Conv(self.width, stride=self.stride)(x), mask))
        y = BatchNorm()(Conv(self.width)(y), mask)
        if self.stride > 1:
            x = BatchNorm()(Conv(self.width, size=1, stride=self.stride)(x), mask)
        return nn.relu(x + y)


class ResNet(nn.Module):
    width: int
    grid: int
    features: int | None

    @nn.compact
    def __call__(self, inputs: Array, mask: Array | None = None) -> Array:
        if inputs.ndim != 4:
            raise UserError("The resnet model needs images. For vectors, set model.name=mlp.")
        width = self.width
        x = nn.relu(BatchNorm()(Conv(width)(inputs), mask))
        for stage in range(4):
            x = Block(width << stage, stride=2 if stage else 1)(x, mask)
            x = Block(width << stage, stride=1)(x, mask)
        x = _pool(x, self.grid)
        return x if self.features is None else linear(x, self.features)


def _pool(maps: Array, grid: int) -> Array:
    """Averages over `grid` × `grid` cells, which overlap where the size does not divide."""

    def cells(size: int) -> list[slice]:
        return [slice(i * size // grid, math.ceil((i + 1) * size / grid)) for i in range(grid)]

    _, height, width, _ = maps.shape
    return jnp.hstack([maps[:, y, x].mean((1, 2)) for y in cells(height) for x in cells(width)])


def make(settings: Settings) -> ResNet:
    return ResNet(settings.width, settings.grid, settings.features)
