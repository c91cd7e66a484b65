"""Losses over a batch of features. Rows outside `mask` count for nothing."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from protojax.prototypes import cosines, normalize

_IMPOSSIBLE = -1e30  # A log-probability. Unlike -inf, it keeps gradients finite.


class PPPTerms(NamedTuple):
    attractor: Array
    repellor: Array


def ppp_terms(
    features: Array,
    labels: Array,
    prototypes: Array,
    seen: Array,
    *,
    temperature: float,
    mask: Array | None = None,
    pseudo_prototypes: bool = True,
) -> PPPTerms:
    """The two terms of CoPE's pseudo-prototypical proxy loss, computed in log space.

    Args:
        features: `[rows, width]`, of unit length.
        labels: `[rows]`.
        prototypes: `[classes, width]`. They get no gradient.
        seen: `[classes]`, true for the classes that compete.
        temperature: Divides every dot product.
        mask: `[rows]`, false for padding.
        pseudo_prototypes: Whether the batch's features also stand in for their classes.

    Returns:
        The attractor and the repellor. Both are zero until two classes are seen.
    """
    mask = _checked_mask(features, labels, mask)
    chex.assert_shape(prototypes, (len(seen), features.shape[1]))
    to_prototypes = features @ lax.stop_gradient(prototypes).T / temperature

    # At [i, j]: row i against the class of row j, and against every other seen class.
    to_class = to_prototypes[:, labels]
    to_rivals = _logsumexp_of_others(to_prototypes, seen)[:, labels]
    log_attracted = jax.nn.log_sigmoid(jnp.diagonal(to_class - to_rivals))
    log_repelled = jax.nn.log_sigmoid(to_rivals - to_class)

    if pseudo_prototypes:
        peers = _peers(labels, mask)
        to_peers = features @ lax.stop_gradient(features).T / temperature
        log_peers = jax.nn.log_sigmoid(to_peers - jnp.diagonal(to_rivals)[:, None])
        log_attracted = jnp.logaddexp(log_attracted, _logsumexp(log_peers, peers))
        log_attracted -= jnp.log1p(peers.sum(axis=1, dtype=features.dtype))

        to_rows = features @ features.T / temperature
        log_repelled = jnp.logaddexp(log_repelled, jax.nn.log_sigmoid(to_rivals - to_rows))
        log_repelled -= math.log(2)

    strangers = (labels[:, None] != labels) & mask
    return PPPTerms(
        attractor=-masked_mean(log_attracted, mask),
        repellor=-masked_mean(jnp.sum(log_repelled, axis=1, where=strangers), mask),
    )


def ppp_loss(
    features: Array,
    labels: Array,
    prototypes: Array,
    seen: Array,
    *,
    temperature: float,
    mask: Array | None = None,
) -> Array:
    """CoPE's loss: the sum of `ppp_terms`."""
    terms = ppp_terms(features, labels, prototypes, seen, temperature=temperature, mask=mask)
    return terms.attractor + terms.repellor


def ppe_prototype_loss(
    features: Array, labels: Array, prototypes: Array, *, mask: Array | None = None
) -> Array:
    """The mean distance from a feature to its prototype, both normalised. Trains the prototypes."""
    mask = _checked_mask(features, labels, mask)
    gaps = normalize(lax.stop_gradient(features)) - normalize(prototypes[labels])
    return masked_mean(optax.safe_norm(gaps, 0.0, axis=1), mask)


def ppe_similarity_loss(
    features: Array, targets: Array, prototypes: Array, classes: Array, *, mask: Array | None = None
) -> Array:
    """How far `features` are from `targets` in their cosines with the prototypes of `classes`.

    Only `features` get a gradient. With no class set, the loss is zero.
    """
    chex.assert_equal_shape([features, targets])
    targets, prototypes = lax.stop_gradient((targets, prototypes))
    changes = jnp.abs(cosines(features, prototypes) - cosines(targets, prototypes))
    return masked_mean(changes, classes if mask is None else mask[:, None] & classes)


def supcon_loss(
    features: Array, labels: Array, *, temperature: float, mask: Array | None = None
) -> Array:
    """The supervised contrastive loss (Khosla et al., 2020), over the rows that have a positive."""
    mask = _checked_mask(features, labels, mask)
    logits = cosines(features, features) / temperature
    others = ~jnp.eye(len(labels), dtype=bool) & mask
    log_probabilities = logits - _logsumexp(logits, others)[:, None]
    positives = _peers(labels, mask)
    per_anchor = masked_mean(log_probabilities, positives, axis=1)
    return -masked_mean(per_anchor, mask & positives.any(axis=1))


def proxy_contrastive_loss(logits: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """PCR's loss (Lin et al., 2023): each class competes once for each of its rows in the batch."""
    mask = _checked_mask(logits, labels, mask)
    to_proxies = logits[:, labels]
    return masked_mean(_logsumexp(to_proxies, mask) - jnp.diagonal(to_proxies), mask)


def cross_entropy(
    logits: Array, labels: Array, classes: Array | bool = True, *, mask: Array | None = None
) -> Array:
    """The mean cross-entropy when only `classes` (`[classes]`, bool) compete."""
    mask = _checked_mask(logits, labels, mask)
    own = jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    return masked_mean(_logsumexp(logits, jnp.asarray(classes)) - own, mask)


def masked_mean(values: Array, mask: Array, axis: int | None = None) -> Array:
    """The mean of the values in `mask`, or zero if there are none."""
    count = jnp.broadcast_to(mask, values.shape).sum(axis, dtype=values.dtype)
    return jnp.sum(values, axis, where=mask) / jnp.maximum(count, 1)


def _checked_mask(features: Array, labels: Array, mask: Array | None) -> Array:
    mask = jnp.ones(len(labels), bool) if mask is None else mask
    chex.assert_rank(features, 2)
    chex.assert_shape([labels, mask], (len(features),))
    return mask


def _peers(labels: Array, mask: Array) -> Array:
    """True at [i, j] if j is another real row of i's class."""
    return (labels[:, None] == labels) & ~jnp.eye(len(labels), dtype=bool) & mask


def _logsumexp(logits: Array, where: Array) -> Array:
    return jax.nn.logsumexp(jnp.where(where, logits, _IMPOSSIBLE), axis=1)


def _logsumexp_of_others(logits: Array, where: Array) -> Array:
    """At [i, c], the log-sum-exp of row i without column c, in time linear in the columns."""
    logits = jnp.where(where, logits, _IMPOSSIBLE)
    total = jax.nn.logsumexp(logits, axis=1, keepdims=True)
    # Subtracting a column from the total is exact enough for all but the largest.
    largest = jnp.arange(logits.shape[1]) == logits.argmax(axis=1, keepdims=True)
    shares = jnp.exp(jnp.where(largest, _IMPOSSIBLE, logits) - total)
    rest = total + jnp.log1p(-jnp.minimum(shares, 0.75))  # The bound acts only if none is seen.
    return jnp.where(largest, _logsumexp(logits, ~largest)[:, None], rest)
