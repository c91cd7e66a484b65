"""Image features from two layers of whitened k-means filters (after Coates and Ng, 2012).

The filters are fitted once, without labels or gradients, and then hold still.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from protojax.linalg import dot
from protojax.prototypes import normalize

_PATCHES_PER_IMAGE = 200
_MOST_COMPONENTS = 256
_KMEANS_STEPS = 10
_CONTRAST_FLOOR = 0.3  # Keeps flat patches from being amplified into noise.


class Design(NamedTuple):
    patch: int
    damping: float  # Added to the patches' eigenvalues, as a share of their mean.
    threshold: float
    grid: int
    blur: float  # The deviation of the Gaussian pooling window, in cells.


_FIRST = Design(patch=4, damping=0.03, threshold=0.5, grid=3, blur=0.6)
_SECOND = Design(patch=2, damping=1.0, threshold=0.25, grid=2, blur=0.5)
_BETWEEN_GRID, _BETWEEN_BLUR = 8, 0.4


class Layer(NamedTuple):
    whitening: Array  # [patch size, components]. It also removes a patch's own mean.
    offset: Array  # [components]: the mean patch, whitened.
    filters: Array  # [components, filters]


def fit(key: Array, images: Array, mask: Array, counts: tuple[int, int]) -> tuple[Layer, Layer]:
    """Fits that many filters for each layer to the `images` (floats) in `mask`."""
    first_key, second_key = jax.random.split(key)
    first = _fit_layer(first_key, images, mask, _FIRST, counts[0])
    maps = lax.map(lambda image: _between(_respond(first, image, _FIRST)), images)
    return first, _fit_layer(second_key, maps, mask, _SECOND, counts[1])


def encode(layers: tuple[Layer, Layer], image: Array) -> Array:
    """The pooled responses of both layers to one image."""
    first = _respond(layers[0], image, _FIRST)
    second = _respond(layers[1], _between(first), _SECOND)
    pooled = _pool(first, _FIRST.grid, _FIRST.blur), _pool(second, _SECOND.grid, _SECOND.blur)
    return jnp.concatenate([maps.ravel() for maps in pooled])


def _respond(layer: Layer, image: Array, design: Design) -> Array:
    whitened = dot(_patches(image, design.patch), layer.whitening) - layer.offset
    return jax.nn.relu(dot(_even_contrast(whitened), layer.filters) - design.threshold)


def _patches(image: Array, size: int) -> Array:
    """Every patch, as `[height, width, patch size]`."""
    rows, columns = min(size, image.shape[0]), min(size, image.shape[1])
    height, width = image.shape[0] - rows + 1, image.shape[1] - columns + 1
    taps = [image[i : i + height, j : j + width] for i in range(rows) for j in range(columns)]
    return jnp.concatenate(taps, axis=-1)


def _even_contrast(patches: Array) -> Array:
    return patches * lax.rsqrt(jnp.mean(patches**2, axis=-1, keepdims=True) + _CONTRAST_FLOOR)


def _between(maps: Array) -> Array:
    return _pool(maps, _BETWEEN_GRID, _BETWEEN_BLUR)


def _pool(maps: Array, grid: int, blur: float) -> Array:
    """The square root of Gaussian averages on a `grid` × `grid` lattice."""

    def windows(size: int) -> np.ndarray:
        offsets = (np.arange(size) + 0.5) * grid / size - (np.arange(grid)[:, None] + 0.5)
        weights = np.exp(-0.5 * (offsets / blur) ** 2)
        weights /= weights.sum(axis=1, keepdims=True)
        # Subnormal products are slow.
        return np.where(weights > 1e-9, weights, 0).astype(maps.dtype)

    height, width, _ = maps.shape
    rows = dot(windows(height), maps.reshape(height, -1)).reshape(grid, width, -1)
    return jnp.sqrt(dot(jnp.broadcast_to(windows(width), (grid, grid, width)), rows))


def _fit_layer(key: Array, images: Array, mask: Array, design: Design, count: int) -> Layer:
    draw_key, start_key = jax.random.split(key)

    def draw(item: tuple[Array, Array]) -> Array:
        patches = lax.collapse(_patches(item[1], design.patch), 0, 2)
        return patches[jax.random.permutation(item[0], len(patches))[:_PATCHES_PER_IMAGE]]

    patches = lax.map(draw, (jax.random.split(draw_key, len(images)), images))
    real = jnp.repeat(mask, patches.shape[1])[:, None]
    patches = lax.collapse(patches, 0, 2)
    patches -= patches.mean(axis=1, keepdims=True)
    mean = patches.mean(axis=0, where=real)
    patches = jnp.where(real, patches - mean, 0)

    variances, axes = jnp.linalg.eigh(dot(patches.T, patches) / real.sum())
    damped = variances + jnp.maximum(design.damping * variances.mean(), 1e-8)
    axes, variances, damped = (x[..., -_MOST_COMPONENTS:] for x in (axes, variances, damped))
    whitening = axes * lax.rsqrt(damped * jnp.maximum(jnp.mean(variances / damped), 1e-2))
    whitening -= whitening.mean(axis=0)
    filters = _kmeans(start_key, _even_contrast(dot(patches, whitening)), count)
    return Layer(whitening, dot(mean, whitening), filters)


def _kmeans(key: Array, points: Array, count: int) -> Array:
    """Spherical k-means, blind to sign. Points at zero have no say."""
    pick_key, spare_key = jax.random.split(key)

    def improve(_: Array, centres: Array) -> Array:
        nearest = jnp.abs(dot(points, centres.T)).argmax(axis=1)
        agreement = jnp.sum(points * centres[nearest], axis=1, keepdims=True)
        return normalize(centres.at[nearest].add(agreement * points))

    # Centres start on distinct points, likelier on strong ones; at random if those run out.
    strengths = jnp.log(jnp.linalg.norm(points, axis=1)) + jax.random.gumbel(
        pick_key, (len(points),)
    )
    _, picks = lax.top_k(strengths, min(count, len(points)))
    starts = jnp.pad(points[picks], ((0, count - len(picks)), (0, 0)))
    spare = jax.random.normal(spare_key, starts.shape, starts.dtype)
    starts = jnp.where(jnp.any(starts != 0, axis=1, keepdims=True), starts, spare)
    return lax.fori_loop(0, _KMEANS_STEPS, improve, normalize(starts)).T
