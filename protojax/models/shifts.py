"""Shifted copies of a map, with which a convolution becomes a matrix product."""

import jax.numpy as jnp
from jax import Array, lax


def side_by_side(x: Array, shifts: tuple[int, ...], axis: int) -> Array:
    """Copies of `x` moved along `axis` and filled with zeros, joined as channels."""

    def shifted(by: int) -> Array:
        edges = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, jnp.zeros((), x.dtype), edges)

    return jnp.concatenate([shifted(by) for by in shifts], axis=-1)
