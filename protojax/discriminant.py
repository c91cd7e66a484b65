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

_MOST_DRIFT = 0.2

# Classes that lie far apart are not Gaussian enough for the odds that their distance implies.
# This is the most that the squared length of a typical mean counts for, fitted on validation data.
_LONGEST = 14


class Moments(NamedTuple):
    counts: Array  # [classes]
    origin: Array  # [width]: the mean of the first rows. Far from zero, a running mean stalls.
    means: Array  # [classes, width], less the origin.
    scatter: tuple[Array, ...]  # Within classes: the lower triangle, in strips of rows.


class Discriminant(NamedTuple):
    origin: Array  # [width]
    weights: Array  # [width, classes]
    bias: Array  # [classes]: -inf for a class not yet seen.


class Inverse(NamedTuple):
    """Moments in a form that takes a row, and solves again, in width² operations for each class."""

    moments: Moments  # Without their scatter.
    diagonal: Array  # [width]: of the scatter.
    penalty: Array  # [width]: what was added to that diagonal before inverting.
    matrix: Array  # [width, width]
    solution: Array  # [width, classes]


class _System(NamedTuple):
    samples: Array
    centre: Array  # [width]
    means: Array  # [classes, width], less the centre.
    variances: Array  # [width]
    ridge: Array  # The share by which each variance is raised.

    @property
    def penalty(self) -> Array:
        return self.ridge * self.samples * self.variances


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
    """Adds the rows in `mask`. At least one must be set."""
    moments, spread = _merge(moments, features, labels, mask)

    def grow(strip: Array) -> Array:
        rows, end = strip.shape
        return strip + dot(spread[:, end - rows : end].T, spread[:, :end])

    return moments._replace(scatter=tuple(map(grow, moments.scatter)))


def discount(moments: Moments, most: Array | int) -> Moments:
    """The same means and covariance, with the weight of at most so many rows a class."""
    counts = jnp.minimum(moments.counts, most)
    share = counts.sum() / jnp.maximum(moments.counts.sum(), 1)
    return moments._replace(counts=counts, scatter=tuple(s * share for s in moments.scatter))


def remove(moments: Moments, label: Array) -> Moments:
    """Drops a class. The covariance stays as it is, since that class's part of it is unknown."""
    counts, _, _, scatter = discount(moments, moments.counts.at[label].set(0))
    # The origin is a mean of the first rows, which may all have been of this class.
    origin = moments.origin + dot(counts / jnp.maximum(counts.sum(), 1), moments.means)
    means = jnp.where(counts[:, None] > 0, moments.means - (origin - moments.origin), 0)
    return Moments(counts, origin, means, scatter)


def solve(moments: Moments, shrinkage: float) -> Discriminant:
    """The linear discriminant with equal priors, scaled so that its softmax is about calibrated.

    Each feature's variance is raised by the share `shrinkage * width / samples`, so the units of
    the features do not matter.
    """
    system = _system(moments, _diagonal(moments), shrinkage)
    return _calibrated(moments, system, _divide(moments, system, system.means.T))


def scores(discriminant: Discriminant, features: Array) -> Array:
    return dot(features - discriminant.origin, discriminant.weights) + discriminant.bias


def invert(moments: Moments, shrinkage: float) -> Inverse:
    diagonal = _diagonal(moments)
    system = _system(moments, diagonal, shrinkage)
    matrix = _divide(moments, system, jnp.eye(len(diagonal), dtype="f")) / system.samples
    solution = dot(matrix, system.means.T)
    return Inverse(moments._replace(scatter=()), diagonal, system.penalty, matrix, solution)


def update_inverse(inverse: Inverse, features: Array, label: Array) -> Inverse:
    """Adds one row, by the Sherman-Morrison formula."""
    moments, (spread,) = _merge(inverse.moments, features[None], label[None], jnp.ones(1, bool))
    image = dot(inverse.matrix, spread)
    image *= lax.rsqrt(1 + jnp.maximum(dot(spread, image), 0))
    matrix = inverse.matrix - jnp.outer(image, image)
    return inverse._replace(moments=moments, diagonal=inverse.diagonal + spread**2, matrix=matrix)


def has_drifted(inverse: Inverse, shrinkage: float) -> Array:
    """Whether the penalty that the rows now call for is too far from the one that was inverted."""
    penalty = _system(inverse.moments, inverse.diagonal, shrinkage).penalty
    return jnp.any(jnp.abs(penalty - inverse.penalty) > _MOST_DRIFT * inverse.penalty)


def solve_by_inverse(inverse: Inverse, shrinkage: float) -> tuple[Discriminant, Inverse]:
    """What `solve` gives, by iterating from the last solution to allow for the penalty's drift."""
    system, solution = _system(inverse.moments, inverse.diagonal, shrinkage), inverse.solution
    drift = (system.penalty - inverse.penalty)[:, None]
    for _ in range(2):
        solution = dot(inverse.matrix, system.means.T - drift * solution)
    discriminant = _calibrated(inverse.moments, system, system.samples * solution)
    return discriminant, inverse._replace(solution=solution)


def novelty(inverse: Inverse, features: Array) -> Array:
    """The Mahalanobis distance to the nearest class mean, over that to the mean of all classes.

    The division cancels what makes a row far from everything, such as an image's contrast. The
    divisor is bounded, so that a row which is very far out still counts as novel.
    """
    system, seen = _system(inverse.moments, inverse.diagonal, 0.0), inverse.moments.counts > 0
    features, weights = features - system.centre, system.samples * inverse.solution
    shares = seen / jnp.maximum(seen.sum(), 1).astype(features.dtype)
    own = system.samples * jnp.sum(features * dot(features, inverse.matrix), axis=1)
    products, lengths = dot(features, weights), jnp.sum(system.means.T * weights, axis=0)
    nearest = own + jnp.where(seen, lengths - 2 * products, jnp.inf).min(axis=1)

    offset = dot(dot(shares, system.means), dot(weights, shares))
    typical = features.shape[1] + dot(shares, lengths) - offset
    overall = jnp.clip(own - 2 * dot(products, shares) + offset, typical / 10, 4 * typical)
    return jnp.sqrt(jnp.maximum(nearest, 0) / jnp.where(seen.sum() > 1, overall, typical))


def _merge(moments: Moments, features: Array, labels: Array, mask: Array) -> tuple[Moments, Array]:
    """New counts and means, and rows whose products the scatter grows by (after Chan et al.)."""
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

    classes = jnp.where(mask, labels, len(moments.counts))
    means = old_means + added / (before + added) * shifts
    return moments._replace(
        counts=moments.counts.at[labels].add(mask),
        origin=origin,
        means=moments.means.at[classes].set(means, mode="drop"),
    ), spread


def _diagonal(moments: Moments) -> Array:
    return jnp.concatenate([jnp.diagonal(s, s.shape[1] - len(s)) for s in moments.scatter])


def _system(moments: Moments, diagonal: Array, shrinkage: float) -> _System:
    width, counts = len(moments.origin), moments.counts.astype(jnp.float32)
    samples = jnp.maximum(counts.sum(), 1)
    centre = dot(counts / samples, moments.means)
    means = jnp.where(counts[:, None] > 0, moments.means - centre, 0)

    # The spread of the means stands in for that within classes until there is some.
    variances = (diagonal + dot(counts / samples, means**2)) / samples
    resolution = 8 * jnp.finfo(jnp.float32).eps * jnp.abs(moments.origin)
    variances = jnp.where(variances > resolution**2, variances, 0)  # Constants drop out.
    least_ridge = max(_LEAST_RIDGE, _LEAST_RIDGE_PER_FEATURE * width)
    ridge = jnp.maximum(shrinkage * width / samples, least_ridge)
    return _System(samples, moments.origin + centre, means, variances, ridge)


def _divide(moments: Moments, system: _System, columns: Array) -> Array:
    """The inverse of the regularised covariance, times `columns`."""
    width = len(moments.origin)
    scales = jnp.where(system.variances > 0, lax.rsqrt(system.variances), 0)[:, None]
    lower = jnp.vstack([jnp.pad(s, ((0, 0), (0, width - s.shape[1]))) for s in moments.scatter])
    ridge = system.ridge * jnp.eye(width, dtype="f")
    correlation = lower * (scales / system.samples) * scales.T + ridge
    factor = lax.linalg.cholesky(correlation, symmetrize_input=False)
    return scales * cho_solve((factor, True), columns * scales)


def _calibrated(moments: Moments, system: _System, weights: Array) -> Discriminant:
    width, seen, samples = len(moments.origin), moments.counts > 0, system.samples
    counts, classes = moments.counts.astype(jnp.float32), jnp.maximum(seen.sum(), 1)
    lengths = jnp.sum(system.means.T * weights, axis=0)  # Squared, after whitening.

    # Noise carries the mean of a few samples so far out that no input is ever nearest to it.
    # Draw such a mean back in, to about the length that an average class has.
    typical = dot(counts / samples, lengths)
    noise = width * (1 / jnp.maximum(counts, 1) - classes / samples)
    kept = jnp.where(noise > 0, jnp.sqrt(typical / (typical + noise)), 1)

    temperature = jnp.maximum(_temperature(samples, classes, width), typical / _LONGEST)
    return Discriminant(
        origin=system.centre,
        weights=weights * kept / temperature,
        bias=jnp.where(seen, -0.5 * kept**2 * lengths / temperature, -jnp.inf),
    )


def _temperature(samples: Array, classes: Array, width: int) -> Array:
    """Fitted on validation images of 10 and 100 classes, from 5 samples a class upward."""
    return 1.1 * (classes * (1 + width / samples)) ** 0.25 * (1 + 6 * classes / samples)
