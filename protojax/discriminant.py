"""Streaming linear discriminant analysis (after Hayes and Kanan, 2020).

Class means and a shared covariance do not depend on the order of the samples, so a classifier
built on them has nothing to forget.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from protojax.linalg import dot

_MOST_STRIPS = 32
_LEAST_STRIP = 64

# Below these, a float32 Cholesky factorisation of collinear features can fail.
_LEAST_RIDGE = 1e-4
_LEAST_RIDGE_PER_FEATURE = 1e-6


class Moments(NamedTuple):
    counts: Array  # [classes]
    origin: Array  # [width]: the mean of the first rows. Far from zero, a running mean stalls.
    means: Array  # [classes, width], less the origin.
    scatter: tuple[Array, ...]  # Within classes: the lower triangle, in strips of rows.


class Discriminant(NamedTuple):
    origin: Array  # [width]
    weights: Array  # [width, classes]
    bias: Array  # [classes]: -inf for a class not yet seen.


def empty(num_classes: int, width: int) -> Moments:
    strips = np.clip(width // _LEAST_STRIP, 1, _MOST_STRIPS)
    edges = np.linspace(0, width, strips + 1).astype(int)
    return Moments(
        counts=jnp.zeros(num_classes, jnp.int32),
        origin=jnp.zeros(width, jnp.float32),
        means=jnp.zeros((num_classes, width), jnp.float32),
        scatter=tuple(jnp.zeros((b - a, b), jnp.float32) for a, b in itertools.pairwise(edges)),
    )


def update(moments: Moments, features: Array, labels: Array, mask: Array) -> Moments:
    """Adds the rows in `mask`, by the pairwise rule of Chan et al. At least one must be set."""
    real = mask[:, None]
    origin = jnp.where(moments.counts.any(), moments.origin, features.mean(axis=0, where=real))
    features = jnp.where(real, features - origin, 0)

    # Everything is per row, about that row's class, so that the number of classes costs nothing.
    classmates = ((labels[:, None] == labels) & mask).astype(features.dtype)
    added = jnp.maximum(classmates.sum(axis=1, keepdims=True), 1)
    before, old_means = moments.counts[labels, None], moments.means[labels]
    new_means = dot(classmates, features) / added
    shifts = new_means - old_means
    # One product then yields both the new rows' scatter and the term for the shift of the means.
    spread = jnp.where(real, features - new_means + jnp.sqrt(before / (before + added)) * shifts, 0)

    def grow(strip: Array) -> Array:
        rows, end = strip.shape
        return strip + dot(spread[:, end - rows : end].T, spread[:, :end])

    classes = jnp.where(mask, labels, len(moments.counts))
    means = old_means + added / (before + added) * shifts
    return Moments(
        counts=moments.counts.at[labels].add(mask),
        origin=origin,
        means=moments.means.at[classes].set(means, mode="drop"),
        scatter=tuple(map(grow, moments.scatter)),
    )


def solve(moments: Moments, shrinkage: float) -> Discriminant:
    """The linear discriminant with equal priors, scaled so that its softmax is about calibrated.

    Each feature's variance is raised by the share `shrinkage * width / samples`, so the units of
    the features do not matter.
    """
    width, seen = len(moments.origin), moments.counts > 0
    counts = moments.counts.astype(jnp.float32)
    samples, classes = jnp.maximum(counts.sum(), 1), jnp.maximum(seen.sum(), 1)
    shares = counts / samples
    centre = dot(shares, moments.means)
    means = jnp.where(seen[:, None], moments.means - centre, 0)

    # The spread of the means stands in for that within classes until there is some.
    within = jnp.concatenate([jnp.diagonal(s, s.shape[1] - len(s)) for s in moments.scatter])
    variances = (within + dot(shares, means**2)) / samples
    resolution = 8 * jnp.finfo(jnp.float32).eps * jnp.abs(moments.origin)
    scales = jnp.where(variances > resolution**2, lax.rsqrt(variances), 0)  # Constants drop out.

    lower = jnp.vstack([jnp.pad(s, ((0, 0), (0, width - s.shape[1]))) for s in moments.scatter])
    least_ridge = max(_LEAST_RIDGE, _LEAST_RIDGE_PER_FEATURE * width)
    ridge = jnp.maximum(shrinkage * width / samples, least_ridge)
    correlation = lower * (scales / samples)[:, None] * scales + ridge * jnp.eye(width, dtype="f")
    factor = lax.linalg.cholesky(correlation, symmetrize_input=False)
    weights = scales[:, None] * cho_solve((factor, True), (means * scales).T)
    lengths = jnp.sum(means.T * weights, axis=0)  # Squared, after whitening.

    # Noise carries the mean of a few samples so far out that no input is ever nearest to it.
    # Draw such a mean back in, to about the length that an average class has.
    typical = dot(shares, lengths)
    noise = width * (1 / jnp.maximum(counts, 1) - classes / samples)
    kept = jnp.where(noise > 0, jnp.sqrt(typical / (typical + noise)), 1)

    temperature = _temperature(samples, classes, width)
    return Discriminant(
        origin=moments.origin + centre,
        weights=weights * kept / temperature,
        bias=jnp.where(seen, -0.5 * kept**2 * lengths / temperature, -jnp.inf),
    )


def scores(discriminant: Discriminant, features: Array) -> Array:
    return dot(features - discriminant.origin, discriminant.weights) + discriminant.bias


def _temperature(samples: Array, classes: Array, width: int) -> Array:
    """Fitted on validation images of 10 and 100 classes, from 5 samples a class upward."""
    return 1.1 * (classes * (1 + width / samples)) ** 0.25 * (1 + 6 * classes / samples)
