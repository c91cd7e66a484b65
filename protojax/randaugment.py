"""RandAugment (Cubuk et al., 2020): one of sixteen changes, at a set strength."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates

from protojax.augment import blend, gray

_LEVELS = 256


def change(key: Array, image: Array, strength: float) -> Array:
    """One image with pixels from 0 to 1, changed at a `strength` from 0 to 1."""
    choice_key, sign_key, place_key = jax.random.split(key, 3)
    share, threshold = 0.1 + 1.8 * strength, strength
    coarse = _LEVELS >> max(int(4 * strength), 1)
    low, high = image.min(axis=(0, 1)), image.max(axis=(0, 1))
    brighter = jnp.minimum(image + 110 / 255 * strength, 1)
    results = [
        jnp.where(high > low, (image - low) / (high - low), image),
        _equalized(image),
        1 - image,
        jnp.round(255 * image) // coarse * coarse / 255,
        jnp.where(image < threshold, image, 1 - image),
        jnp.where(brighter < 0.5, brighter, 1 - brighter),
        blend(gray(image), image, share),
        blend(gray(image).mean(), image, share),
        blend(0, image, share),
        blend(_smoothed(image), image, share),
        _cut_out(place_key, image, 1.25 * strength),
    ]
    maps = _affine_maps(strength * jax.random.rademacher(sign_key, (), image.dtype))
    choice = jax.random.randint(choice_key, (), 0, len(results) + len(maps))
    # Under `vmap` every branch runs, so the five changes of geometry share one.
    results.append(_warped(image, maps[jnp.maximum(choice - len(results), 0)]))
    return lax.select_n(jnp.minimum(choice, len(results) - 1), *results)


def _equalized(image: Array) -> Array:
    levels, channels = jnp.round(255 * image).astype(int), jnp.arange(image.shape[-1])
    counts = jnp.zeros((_LEVELS, len(channels)), image.dtype).at[levels, channels].add(1)
    return (counts.cumsum(axis=0) / counts.sum(axis=0))[levels, channels]


def _smoothed(image: Array) -> Array:
    x = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    x = x[:-2] + x[1:-1] + x[2:]
    return (x[:, :-2] + x[:, 1:-1] + x[:, 2:] + 4 * image) / 13


def _cut_out(key: Array, image: Array, side: float) -> Array:
    offsets = _places(image) - jax.random.uniform(key, (2, 1, 1), image.dtype, -0.5, 0.5)
    return jnp.where(jnp.all(jnp.abs(offsets) < side / 2, axis=0)[..., None], 0.5, image)


def _affine_maps(amount: Array) -> Array:
    """A rotation, two shears and two shifts."""
    cos, sin = jnp.cos(math.radians(30) * amount), jnp.sin(math.radians(30) * amount)
    shear, shift = 0.3 * amount, 0.45 * amount
    return jnp.array([
        [[cos, -sin, 0], [sin, cos, 0]],
        [[1, shear, 0], [0, 1, 0]],
        [[1, 0, 0], [shear, 1, 0]],
        [[1, 0, shift], [0, 1, 0]],
        [[1, 0, 0], [0, 1, shift]],
    ])  # fmt: skip


def _warped(image: Array, affine: Array) -> Array:
    places = jnp.tensordot(affine[:, :2], _places(image), 1) + affine[:, 2, None, None]
    pixels = (places + 0.5) * jnp.array(image.shape[:2])[:, None, None] - 0.5
    return jax.vmap(lambda plane: map_coordinates(plane, list(pixels), order=0), 2, 2)(image)


def _places(image: Array) -> np.ndarray:
    """`[2, height, width]`: the centre of each pixel, from -0.5 to 0.5."""
    size = np.array(image.shape[:2])[:, None, None]
    return ((np.indices(image.shape[:2]) + 0.5) / size - 0.5).astype(image.dtype)
