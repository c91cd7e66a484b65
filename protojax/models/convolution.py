"""Convolution over NHWC images and HWIO kernels, padded as in PyTorch.

Inside a compiled loop, XLA's CPU gradient convolutions take a naive path that is 18 times too
slow. On a CPU they are therefore written as forward convolutions and matrix products. Every other
platform gets XLA's own.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax.models import by_image, shifts, winograd

_conv = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@partial(jax.jit, static_argnums=2)
def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolves with a 3×3 or a 1×1 kernel."""
    if kernel.shape[:2] == (1, 1):
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if kernel.shape[:2] != (3, 3) or stride > 2:
        raise ValueError("The kernel must be 1×1, or 3×3 with a stride of 1 or 2.")
    return _convolve(x, kernel, stride)


def patches(x: Array, size: int, stride: int = 1) -> Array:
    """What a kernel meets at each output pixel, in the order of its flattened first three axes."""
    return jnp.concatenate(_taps(x, size, stride), axis=-1)


def reference(x: Array, kernel: Array, stride: int) -> Array:
    """XLA's own 3×3 convolution."""
    return _conv(x, kernel, (stride, stride), ((1, 1), (1, 1)))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Array, kernel: Array, stride: int) -> Array:
    return lax.platform_dependent(
        x, kernel, cpu=partial(_on_cpu, stride=stride), default=partial(reference, stride=stride)
    )


def _forward(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(x, kernel, stride), (x, kernel)


def _backward(stride: int, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    def on_cpu(x: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
        x, g = lax.optimization_barrier((x, g))
        return _input_gradient(x, kernel, g, stride), _kernel_gradient(x, g, stride)

    def elsewhere(x: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
        return jax.vjp(partial(reference, stride=stride), x, kernel)[1](g)

    return lax.platform_dependent(*saved, g, cpu=on_cpu, default=elsewhere)


_convolve.defvjp(_forward, _backward)


def _on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    x = lax.optimization_barrier(x)  # Or XLA computes it again for each shifted copy.
    if stride == 1 and winograd.pays(x):
        return winograd.convolve(x, kernel)
    spare = -x.shape[-1] % 4  # Three channels run ten times slower than four.
    x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, spare)))
    return reference(x, jnp.pad(kernel, ((0, 0), (0, 0), (0, spare), (0, 0))), stride)


def _input_gradient(x: Array, kernel: Array, g: Array, stride: int) -> Array:
    kernel = kernel.swapaxes(2, 3)
    if stride == 1:
        return _on_cpu(g, kernel[::-1, ::-1], 1)
    # Each pixel of a 2×2 cell meets other taps, so one 2×2 convolution yields all four as channels.
    rows, height, width, channels = x.shape
    taps = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(2, 2, 2, 2, -1, channels)
    taps = taps[::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5).reshape(2, 2, -1, 4 * channels)
    cells = _conv(g, taps, (1, 1), ((0, 1), (0, 1))).reshape(*g.shape[:3], 2, -1).swapaxes(2, 3)
    return cells.reshape(rows, 2 * g.shape[1], -1, channels)[:, :height, :width]


def _kernel_gradient(x: Array, g: Array, stride: int) -> Array:
    if stride == 1 and winograd.pays(x):
        return winograd.kernel_gradient(x, g)
    return by_image.total(partial(_products, stride=stride), x, g)


def _products(x: Array, g: Array, stride: int) -> Array:
    channels, features = x.shape[-1], g.shape[-1]
    if stride > 1:
        taps = [_outer(tap, g) for tap in _taps(x, 3, stride)]
        return jnp.stack(taps).reshape(3, 3, channels, features)
    # Three shifts of each side give all nine taps in one well-shaped product.
    across = shifts.side_by_side(x, (1, 0, -1), axis=2)
    down = shifts.side_by_side(g, (-1, 0, 1), axis=1)
    return _outer(across, down).reshape(3, channels, 3, features).transpose(2, 0, 1, 3)


def _outer(a: Array, b: Array) -> Array:
    """The sum over all pixels of the outer product of their channels."""
    return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])


def _taps(x: Array, size: int, stride: int) -> list[Array]:
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    return [
        x[:, i : i + height : stride, j : j + width : stride]
        for i in range(size)
        for j in range(size)
    ]
