"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016), as constant matrix products.

It needs a quarter of the multiplications, which on small maps outweighs its transforms.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

_TILE = 4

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


def pays(x: Array, least_channels: int) -> bool:
    """Channels repay the transforms of the maps, and pixels repay that of the kernel."""
    rows, height, width, channels = x.shape
    tiles_fit = height % _TILE == 0 and width % _TILE == 0
    return tiles_fit and least_channels <= channels <= rows * height * width / 2


def convolve(x: Array, kernel: Array) -> Array:
    rows, height, width, _ = x.shape
    products = _input_points(x) @ _mix(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    tiles = _mix(_OUTPUT, products).reshape(_TILE, _TILE, rows, height // _TILE, width // _TILE, -1)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(rows, height, width, -1)


def kernel_gradient(x: Array, g: Array) -> Array:
    tiles = _mix(_OUTPUT.T, _windows(g, _TILE))
    products = jnp.einsum("ptc,pto->pco", _input_points(x), tiles)
    return _mix(_KERNEL.T, products).reshape(3, 3, *products.shape[1:])


def _input_points(x: Array) -> Array:
    return _mix(_INPUT, _windows(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), _TILE + 2))


def _windows(x: Array, size: int) -> Array:
    """A window of `size` at every tile, as `[size², rows × tiles, channels]`."""
    _, height, width, channels = x.shape
    x = jnp.stack([x[:, :, j : j + width - size + 1 : _TILE] for j in range(size)])
    x = jnp.stack([x[:, :, i : i + height - size + 1 : _TILE] for i in range(size)])
    return x.reshape(size**2, -1, channels)


def _mix(transform: np.ndarray, x: Array) -> Array:
    """Applies a transform along both sides of the square that is `x`'s leading axis."""
    return jnp.tensordot(np.kron(transform, transform).astype(x.dtype), x, axes=1)
