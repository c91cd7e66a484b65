"""One vector per class, as a `[classes, width]` array with a mask of the classes seen."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax.linalg import dot


def normalize(vectors: Array) -> Array:
    """Scales the last axis to length 1. A zero vector stays zero, with a finite gradient."""
    return vectors * lax.rsqrt(jnp.maximum(jnp.sum(vectors**2, -1, keepdims=True), 1e-24))


def cosines(features: Array, prototypes: Array) -> Array:
    """The cosine of each row of `features` with each row of `prototypes`."""
    return normalize(features) @ normalize(prototypes).T


def present(labels: Array, mask: Array, num_classes: int) -> Array:
    """Which classes occur among the rows in `mask`."""
    return jnp.any((labels == jnp.arange(num_classes)[:, None]) & mask, axis=1)


def class_means(features: Array, labels: Array, mask: Array, num_classes: int) -> Array:
    """The mean of each class's rows in `mask`; zero for a class that has none."""
    members = jax.nn.one_hot(labels, num_classes, axis=0, dtype=features.dtype) * mask
    return dot(members, features) / jnp.maximum(members.sum(axis=1, keepdims=True), 1)


def move_toward(
    prototypes: Array, features: Array, labels: Array, mask: Array, *, momentum: float
) -> Array:
    """Moves the prototype of each class that is present toward the mean of its features."""
    means = class_means(features, labels, mask, len(prototypes))
    moved = momentum * prototypes + (1 - momentum) * means
    return jnp.where(present(labels, mask, len(prototypes))[:, None], moved, prototypes)
