"""Control flow that stays cheap when seeds are vmapped."""

from collections.abc import Callable

import jax
from jax import Array, lax


@jax.custom_batching.custom_vmap
def max_over_seeds(value: Array) -> Array:
    """The value itself or, under `vmap`, one unbatched maximum for all."""
    return value


@max_over_seeds.def_vmap
def _(axis_size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return max_over_seeds(value.max(axis=0)), False


def when[T](condition: Array, update: Callable[[T], T], value: T) -> T:
    """`update(value) if condition else value`, for costly updates that are seldom due.

    Under `vmap` a plain `cond` always runs both branches. This one runs `update` only on the
    steps where some seed needs it.
    """

    def keep(value: T) -> T:
        return value

    def update_if_due(value: T) -> T:
        return lax.cond(condition, update, keep, value)

    return lax.cond(max_over_seeds(condition), update_if_due, keep, value)
