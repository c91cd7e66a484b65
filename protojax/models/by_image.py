"""Takes large maps one image at a time, so that their shifted copies stay in a CPU's cache."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_LARGE_MAP = 256  # Pixels.


def each(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, for a function that has a result for each image."""
    return lax.map(function, x[:, None])[:, 0] if _is_large(x) else function(x)


def total(function: Callable[[Array, Array], Array], x: Array, g: Array) -> Array:
    """`function(x, g)`, for a function that sums over the images. The maps of `g` decide."""
    if not _is_large(g):
        return function(x, g)

    def add(so_far: Array, image: tuple[Array, Array]) -> tuple[Array, None]:
        return so_far + function(*image), None

    zeros = jnp.zeros_like(jax.eval_shape(function, x[:1], g[:1]))
    return lax.scan(add, zeros, (x[:, None], g[:, None]))[0]


def _is_large(x: Array) -> bool:
    return x.shape[1] * x.shape[2] >= _LARGE_MAP
