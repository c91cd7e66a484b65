"""Gradient projection memory (Saha et al., 2021), with bases of fixed shape.

A layer whose weight updates are orthogonal to its earlier inputs keeps its earlier outputs.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from protojax.linalg import dot

_BLOCK = 32  # Directions projected out at a time, so that the cost follows the rank in use.


class Basis(NamedTuple):
    vectors: Array  # [dim rounded up to whole blocks, dim]: `rank` orthonormal rows, then zeros.
    rank: Array


def empty_basis(dim: int) -> Basis:
    return Basis(jnp.zeros((dim + -dim % _BLOCK, dim)), jnp.zeros((), jnp.int32))


def project(basis: Basis, gradient: Array) -> Array:
    """Removes from `gradient` (`[dim, outputs]`) what the basis spans."""
    chex.assert_shape(gradient, (basis.vectors.shape[1], None))

    def remove_block(block: Array, gradient: Array) -> Array:
        vectors = lax.dynamic_slice_in_dim(basis.vectors, block * _BLOCK, _BLOCK)
        return _remainder(vectors, gradient)

    return lax.fori_loop(0, -(-basis.rank // _BLOCK), remove_block, gradient)


def update_basis(basis: Basis, inputs: Array, threshold: Array | float) -> Basis:
    """Appends the fewest directions with which the basis captures `threshold` of the energy.

    Args:
        basis: The basis so far.
        inputs: `[samples, dim]`. Rows of zeros change nothing.
        threshold: A share of the squared norm of `inputs`, from 0 to 1.
    """
    total = jnp.sum(inputs**2)
    energies, directions = _principal_directions(_remainder(basis.vectors, inputs.T).T)
    captured_before = total - jnp.cumsum(energies[::-1])[::-1]
    above_rounding = energies > 100 * jnp.finfo(energies.dtype).eps * total
    rows = basis.rank + jnp.arange(len(energies))
    wanted = (captured_before < threshold * total) & above_rounding & (rows < inputs.shape[1])

    # Rounding leaves a little of the old basis in the weak directions.
    directions = _remainder(basis.vectors, directions.T).T
    directions /= jnp.linalg.norm(directions, axis=1, keepdims=True)
    rows = jnp.where(wanted, rows, len(basis.vectors))
    return Basis(
        vectors=basis.vectors.at[rows].set(directions.astype(basis.vectors.dtype), mode="drop"),
        rank=basis.rank + wanted.sum(dtype=jnp.int32),
    )


def _remainder(vectors: Array, columns: Array) -> Array:
    return columns - dot(vectors.T, dot(vectors, columns)).astype(columns.dtype)


def _principal_directions(samples: Array) -> tuple[Array, Array]:
    """Squared singular values, largest first, and their right singular vectors as rows."""
    count, dim = samples.shape
    if 2 * count < dim:
        _, values, directions = jnp.linalg.svd(samples, full_matrices=False)
        return values**2, directions
    energies, directions = jnp.linalg.eigh(dot(samples.T, samples))
    return energies[::-1], directions.T[::-1]
