"""Winograd's F(4, 3) convolution (Lavin and Gray, 2016), down the columns of a map.

It needs half of the multiplications. Along both axes it would need a quarter, but on a CPU the
larger transforms cost as much as that saves, or more.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from protojax.models import by_image, shifts

_LEAST_CHANNELS = 16
_TILE = 4
_POINTS = _TILE + 2

_INPUT = np.array([
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
])  # fmt: skip
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array([
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
])  # fmt: skip


def pays(x: Array) -> bool:
    """Channels repay the transforms of the maps, and pixels repay that of the kernel."""
    rows, height, width, channels = x.shape
    return height % _TILE == 0 and _LEAST_CHANNELS <= channels <= rows * height * width / 2


def convolve(x: Array, kernel: Array) -> Array:
    features = kernel.shape[-1]
    kernel_points = _mix(_KERNEL, kernel.reshape(3, -1, features))

    def of_images(x: Array) -> Array:
        tiles = _mix(_OUTPUT, _input_points(x) @ kernel_points)
        tiles = tiles.reshape(_TILE, -1, x.shape[2], features)
        return tiles.swapaxes(0, 1).reshape(*x.shape[:3], features)

    return by_image.each(of_images, x)


def kernel_gradient(x: Array, g: Array) -> Array:
    features = g.shape[-1]

    def of_images(x: Array, g: Array) -> Array:
        tiles = _mix(_OUTPUT.T, _windows(g, _TILE)).reshape(_POINTS, -1, features)
        # Transposed, since the longer side fills vector registers better.
        return jnp.einsum("pto,ptc->poc", tiles, _input_points(x))

    gradient = _mix(_KERNEL.T, by_image.total(of_images, x, g))
    return gradient.swapaxes(1, 2).reshape(3, 3, -1, features)


def _input_points(x: Array) -> Array:
    """`[points, tiles, 3 × channels]`: each point between its left and right neighbours."""
    points = _mix(_INPUT, _windows(jnp.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0))), _POINTS))
    return shifts.side_by_side(points, (1, 0, -1), axis=3).reshape(_POINTS, -1, 3 * x.shape[-1])


def _windows(x: Array, size: int) -> Array:
    """The `size` rows that begin at every tile, along a new leading axis."""
    return jnp.stack([x[:, i : i + x.shape[1] - size + 1 : _TILE] for i in range(size)])


def _mix(transform: np.ndarray, x: Array) -> Array:
    return jnp.tensordot(transform.astype(x.dtype), x, axes=1)
