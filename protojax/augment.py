"""Random views of a batch of floats, for use inside a jitted step.

Each row draws from its own key, so its view does not depend on how many rows follow it.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

_LUMA = (0.299, 0.587, 0.114)
_CROP_ATTEMPTS = 10


def view(key: Array, inputs: Array) -> Array:
    """PPE's augmentation: grayscale at random and a resized crop. Vectors get dropout instead."""

    def one(row: Array, x: Array) -> Array:
        first, second = jax.random.split(jax.random.fold_in(key, row))
        return resized_crop(second, grayscale(first, x)) if x.ndim == 3 else dropout(first, x)

    return jax.vmap(one)(jnp.arange(len(inputs)), inputs)


def mirror(inputs: Array) -> Array:
    """Flips a batch of images left to right. Vectors have no mirror image and stay as they are."""
    return inputs[:, :, ::-1] if inputs.ndim == 4 else inputs


def grayscale(key: Array, image: Array, probability: float = 0.2) -> Array:
    """Removes the colour of one RGB image with the given probability."""
    if image.shape[-1] != len(_LUMA):
        return image
    gray = jnp.sum(image * jnp.array(_LUMA, image.dtype), axis=-1, keepdims=True)
    return jnp.where(jax.random.bernoulli(key, probability), gray, image)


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
