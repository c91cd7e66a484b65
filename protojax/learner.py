"""The contract between a method and the rest of the library."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

type Metrics = dict[str, Array]
type Tree = Any


class Batch(NamedTuple):
    """Rows of a stream. Those outside `mask` are padding and must affect nothing."""

    inputs: Array  # [rows, ...]: uint8 pixels or floats.
    labels: Array  # [rows]: int32 below `Spec.num_classes`.
    mask: Array  # [rows]: bool, with at least one row set.


class Waiting(NamedTuple):
    """The stream's latest rows, in order, in a state that has not yet learned from them.

    No file holds them: a saved model settles first, and a resumed run reads them again.
    """

    inputs: Array  # Zero outside `mask`, which is set from the first row on.
    labels: Array
    mask: Array


class Spec(NamedTuple):
    """What fixes the shapes of a learner's state."""

    input_shape: tuple[int, ...]  # (height, width, channels) or (width,).
    dtype: np.dtype | type
    num_classes: int
    memory_size: int = 0
    num_tasks: int = 1

    def blank_inputs(self, rows: int) -> Array:
        return jnp.zeros((rows, *self.input_shape), self.dtype)

    def blank_batch(self, rows: int) -> Batch:
        return Batch(self.blank_inputs(rows), jnp.zeros(rows, jnp.int32), jnp.ones(rows, bool))


class Learner[State, Predictor](NamedTuple):
    """A method, as pure functions over one immutable pytree whose shapes never change.

    Attributes:
        init: Makes a state from a random key.
        step: Learns from one batch. Its metrics are scalars.
        end_task: Closes a task, given a batch of its last rows. None for a task-free method.
        prepare: Extracts what prediction needs, doing any work that is due once per model.
        embed: Maps inputs to features.
        predict: Maps inputs to a score per class, -inf for a class not yet seen.
        settle: Learns from the samples that only wait in the state, and erases them. It runs
            before a state is saved. None if nothing ever waits.
        forget: Frees a class's place in the state, and erases its prototype and exemplars.
        refresh: A cheaper `prepare`, given a predictor from a few rows earlier.
        novelty: Maps inputs to how unlike every class they are. Its predictor comes from
            `refresh`, if there is one. None stands for the negative of the best score.
        prototypes: Each class's point among the features of `embed`, for pictures of them.
    """

    init: Callable[[Array], State]
    step: Callable[[State, Batch], tuple[State, Metrics]]
    end_task: Callable[[State, Batch], tuple[State, Metrics]] | None
    prepare: Callable[[State], Predictor]
    embed: Callable[[Predictor, Array], Array]
    predict: Callable[[Predictor, Array], Array]
    settle: Callable[[State], State] | None = None
    forget: Callable[[State, Array], State] | None = None
    refresh: Callable[[State, Predictor], Predictor] | None = None
    novelty: Callable[[Predictor, Array], Array] | None = None
    prototypes: Callable[[State], Array] | None = None

    def map(self, transform: Callable[[Callable], Callable]) -> Learner:
        """With every function transformed, as in `learner.map(jax.jit)`."""
        return Learner(*(function and transform(function) for function in self))  # type: ignore[arg-type]


def as_float(inputs: Array) -> Array:
    """Scales uint8 pixels to 0-1, and leaves the values of other inputs as they are."""
    floats = inputs.astype(jnp.float32)
    return floats / 255 if inputs.dtype == jnp.uint8 else floats


def concatenate(*batches: Batch) -> Batch:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches)


def tree_bytes(tree: Tree) -> int:
    """The size of a pytree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def select(batch: Batch, rows: Array) -> Batch:
    return jax.tree.map(lambda part: part[rows], batch)


def erase(batch: Batch, rows: Array) -> Batch:
    """Zeroes the `rows` (a mask), which makes them padding."""
    return jax.tree.map(lambda x: jnp.where(rows.T, jnp.zeros((), x.dtype), x.T).T, batch)
