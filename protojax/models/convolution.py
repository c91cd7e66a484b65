"""Convolution over NHWC images and HWIO kernels, padded as in PyTorch.

Inside a compiled loop, XLA's CPU gradient convolutions take a naive path that is 18 times too
slow. On a CPU they are therefore written as forward convolutions and matrix products. Every other
platform gets XLA's own.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax.models import winograd

_conv = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@partial(jax.jit, static_argnums=2)
def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolves with a 3×3 or a 1×1 kernel."""
    if kernel.shape[:2] == (1, 1):
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if kernel.shape[:2] != (3, 3):
        raise ValueError(f"The kernel must be 3×3 or 1×1, not {kernel.shape[:2]}.")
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
        return _input_gradient(x, kernel, g, stride), _kernel_gradient(x, g, stride)

    def elsewhere(x: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
        return jax.vjp(partial(reference, stride=stride), x, kernel)[1](g)

    return lax.platform_dependent(*saved, g, cpu=on_cpu, default=elsewhere)


_convolve.defvjp(_forward, _backward)


def _on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    if stride == 1 and winograd.pays(x):
        return winograd.convolve(x, kernel)
    spare = -x.shape[-1] % 4  # Three channels run ten times slower than four.
    x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, spare)))
    return reference(x, jnp.pad(kernel, ((0, 0), (0, 0), (0, spare), (0, 0))), stride)


def _input_gradient(x: Array, kernel: Array, g: Array, stride: int) -> Array:
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    if stride == 1:
        return _on_cpu(g, flipped, 1)
    padding = [(1, 1 + (size - 1) % stride) for size in x.shape[1:3]]
    return _conv(g, flipped, (1, 1), padding, lhs_dilation=(stride, stride))


def _kernel_gradient(x: Array, g: Array, stride: int) -> Array:
    channels, features = x.shape[-1], g.shape[-1]
    if stride > 1:
        return _outer(patches(x, 3, stride), g).reshape(3, 3, channels, features)
    if winograd.pays(x):
        return winograd.kernel_gradient(x, g)
    # Three shifts of each side give all nine taps in one well-shaped product.
    across = jnp.concatenate([_shift(x, by, axis=2) for by in (1, 0, -1)], axis=-1)
    down = jnp.concatenate([_shift(g, by, axis=1) for by in (-1, 0, 1)], axis=-1)
    return _outer(across, down).reshape(3, channels, 3, features).transpose(2, 0, 1, 3)


def _outer(a: Array, b: Array) -> Array:
    """The sum over all pixels of the outer product of their channels."""
    return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])


def _shift(x: Array, by: int, axis: int) -> Array:
    edges = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


def _taps(x: Array, size: int, stride: int) -> list[Array]:
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    return [
        x[:, i : i + height : stride, j : j + width : stride]
        for i in range(size)
        for j in range(size)
    ]
