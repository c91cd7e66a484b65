"""Hints that let devices share the rows of one seed's batch. Without such a mesh they do nothing."""

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec

ROWS = "rows"


def split_rows(x: Array) -> Array:
    """From here on, each device works on its share of the leading axis."""
    return _constrain(x, PartitionSpec(ROWS))


def join_rows(x: Array) -> Array:
    """From here on, each device has every row."""
    return _constrain(x, PartitionSpec())


def _constrain(x: Array, spec: PartitionSpec) -> Array:
    if ROWS in jax.sharding.get_abstract_mesh().axis_names:
        return lax.with_sharding_constraint(x, spec)
    return x
