"""Layers with PyTorch's initial values, which the published results depend on."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from protojax import sharding
from protojax.models.convolution import convolve

STATISTICS = "batch_stats"


def torch_uniform(fan_in: int) -> nn.initializers.Initializer:
    """U(±1/√fan_in), a third of the variance of Flax's default."""

    def init(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
        # A flat draw compiles several times faster on a CPU than one of rank 4.
        flat = jax.random.uniform(key, (math.prod(shape),), dtype, -1, 1)
        return flat.reshape(shape) / math.sqrt(fan_in)

    return init  # type: ignore[return-value]


def linear(x: Array, features: int) -> Array:
    """Applies a new dense layer, inside a compact module."""
    init = torch_uniform(x.shape[-1])
    return nn.Dense(features, kernel_init=init, bias_init=init)(x)


class Conv(nn.Module):
    """A 3×3 or 1×1 convolution without bias, fast inside compiled loops on a CPU."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", torch_uniform(math.prod(shape[:3])), shape)
        return convolve(x, kernel.astype(x.dtype), self.stride)


class BatchNorm(nn.Module):
    """Batch normalisation that ignores padded rows.

    Given a mask, it uses the statistics of the rows in it, and leaves them in the `batch_stats`
    collection for the method to average as it sees fit. Given None, it uses what is stored there.
    """

    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array, mask: Array | None) -> Array:
        channels = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        stored_mean = self.variable(STATISTICS, "mean", jnp.zeros, channels, jnp.float32)
        stored_var = self.variable(STATISTICS, "var", jnp.ones, channels, jnp.float32)

        if mask is None:
            mean, var = stored_mean.value, stored_var.value
        else:
            rows = x.reshape(len(x), -1, channels)
            sums = [rows.sum(axis=1), jnp.square(rows).sum(axis=1)]
            moments = jnp.stack([jnp.full_like(sums[0], rows.shape[1]), *sums])
            count, *sums = sharding.total(jnp.sum(moments, axis=1, where=mask[:, None]))
            mean, square = (each / jnp.maximum(count, 1) for each in sums)
            var = jnp.maximum(square - mean**2, 0)  # One pass: `jnp.var` is far slower on a CPU.
            stored_mean.value = mean
            stored_var.value = var * count / jnp.maximum(count - 1, 1)  # Unbiased, as in PyTorch.

        gain = scale * lax.rsqrt(var + self.epsilon)
        return x * gain + (bias - mean * gain)
