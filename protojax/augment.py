"""Random views of a batch of floats, for use inside a jitted step.

Each row draws from its own key, so its view does not depend on how many rows follow it.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

_LUMA = (0.299, 0.587, 0.114)
_CROP_ATTEMPTS = 10


def view(key: Array, inputs: Array) -> Array:
    """PPE's augmentation: grayscale at random and a resized crop."""
    return each_row(key, inputs, grayscale, resized_crop)


def strong_view(key: Array, inputs: Array) -> Array:
    """SimCLR's, for pixels from 0 to 1: a resized crop, a flip, colour jitter and grayscale."""
    return each_row(key, inputs, partial(resized_crop, least_area=0.2), flip, jitter, grayscale)


def each_row(key: Array, inputs: Array, *changes: Callable[[Array, Array], Array]) -> Array:
    """Applies the changes in turn to each image. Vectors get dropout instead."""

    def one(row: Array, x: Array) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, row), len(changes))
        if x.ndim != 3:
            return dropout(keys[0], x)
        for own_key, change in zip(keys, changes, strict=True):
            x = change(own_key, x)
        return x

    return jax.vmap(one)(jnp.arange(len(inputs)), inputs)


def mirror(inputs: Array) -> Array:
    """Flips a batch of images left to right. Vectors have no mirror image and stay as they are."""
    return inputs[:, :, ::-1] if inputs.ndim == 4 else inputs


def flip(key: Array, image: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def gray(image: Array) -> Array:
    """The luma of an RGB image. Other images stay as they are."""
    if image.shape[-1] != len(_LUMA):
        return image
    return jnp.sum(image * jnp.array(_LUMA, image.dtype), axis=-1, keepdims=True)


def grayscale(key: Array, image: Array, probability: float = 0.2) -> Array:
    return jnp.where(jax.random.bernoulli(key, probability), gray(image), image)


def blend(base: Array | float, image: Array, share: Array | float) -> Array:
    """Moves from `base` to `image`, or past it for a share above 1."""
    return jnp.clip(base + share * (image - base), 0, 1)


def jitter(key: Array, image: Array, probability: float = 0.8) -> Array:
    """Changes brightness, contrast and saturation by up to 40%, and hue by a tenth of a turn."""
    draws = jax.random.uniform(key, (5,), image.dtype)
    brightness, contrast, saturation = 0.6 + 0.8 * draws[:3]
    x = blend(0, image, brightness)
    x = blend(gray(x).mean(), x, contrast)
    x = blend(gray(x), x, saturation)
    if image.shape[-1] == len(_LUMA):  # A rotation about the gray axis.
        angle, level = 0.4 * math.pi * (draws[3] - 0.5), x.mean(axis=-1, keepdims=True)
        across = (jnp.roll(x, 1, -1) - jnp.roll(x, -1, -1)) / math.sqrt(3)
        x = jnp.clip(level + jnp.cos(angle) * (x - level) + jnp.sin(angle) * across, 0, 1)
    return jnp.where(draws[4] < probability, x, image)


def resized_crop(
    key: Array, image: Array, least_area: float = 0.6, most_aspect: float = 4 / 3
) -> Array:
    """Stretches a random part of one image to the whole, bilinearly."""
    draws = jax.random.uniform(key, (_CROP_ATTEMPTS + 1, 2), image.dtype)
    area = least_area + (1 - least_area) * draws[1:, :1]
    aspect = jnp.exp(math.log(most_aspect) * (2 * draws[1:, 1:] - 1))
    attempts = jnp.sqrt(area * jnp.hstack([1 / aspect, aspect]))  # Shares of height and width.
    sides = jnp.minimum(attempts[jnp.argmax(attempts.max(axis=1) <= 1)], 1)
    corner = draws[0] * (1 - sides) * jnp.array(image.shape[:2], image.dtype)
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), 1 / sides, -corner / sides, "linear", antialias=False
    )


def dropout(key: Array, vector: Array, rate: float = 0.1) -> Array:
    """Zeroes entries at random and scales up the rest, so that the mean is unchanged."""
    return jnp.where(jax.random.bernoulli(key, rate, vector.shape), 0, vector / (1 - rate))
