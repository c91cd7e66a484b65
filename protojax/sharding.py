"""Lets devices share the rows of one seed's batch. Without a mesh for that, nothing changes."""

from collections.abc import Callable

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec

from protojax.learner import Tree

ROWS = "rows"


def over_rows(
    function: Callable[..., tuple[Array, Tree]], shared: Tree, *rows: Array
) -> tuple[Array, Tree]:
    """`function(shared, *rows)`, with each device taking its share of the rows.

    The function returns one result per row, and one that all devices agree on. Whatever it sums
    over rows must go through `total`.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if ROWS not in mesh.auto_axes or mesh.size == 1 or len(rows[0]) % mesh.size:
        return function(shared, *rows)
    split, whole = PartitionSpec(ROWS), PartitionSpec()
    rows = lax.with_sharding_constraint(rows, whole)  # Or the split spreads to what made them.
    each, common = jax.shard_map(
        function, in_specs=(whole, *[split] * len(rows)), out_specs=(split, whole), check_vma=False
    )(shared, *rows)
    return lax.with_sharding_constraint(each, whole), common


def map_rows(function: Callable[[Tree, Array], Array], shared: Tree, rows: Array) -> Array:
    """`over_rows` for a function whose rows are independent."""
    return over_rows(lambda shared, rows: (function(shared, rows), ()), shared, rows)[0]


def total(partial_sums: Tree) -> Tree:
    """Adds up the devices' sums over their rows."""
    if ROWS in jax.sharding.get_abstract_mesh().manual_axes:
        return lax.psum(partial_sums, ROWS)
    return partial_sums
