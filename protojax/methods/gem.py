"""Gradient Episodic Memory (Lopez-Paz and Ranzato, NeurIPS 2017).

A step may not raise the loss on any earlier task's exemplars. It must be told where tasks end.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from protojax.control import when
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, erase, select
from protojax.linalg import dot
from protojax.methods import baseline
from protojax.methods.baseline import Model, State
from protojax.models import calls
from protojax.models.calls import Variables
from protojax.ranges import NonNegative

RIDGE = 1e-3

_SOLVER_STEPS = 300


@dataclasses.dataclass(frozen=True)
class Settings(baseline.Settings):
    margin: NonNegative = 0.5


class Rings(NamedTuple):
    exemplars: Batch  # [tasks, size]
    task: Array
    offered: Array  # Rows of this task so far.


def project(gradient: Array, constraints: Array, margin: float) -> Array:
    """Adds the least of the rows of `constraints`, but `margin` or more, to agree with them all."""
    eye = jnp.eye(len(constraints), dtype=gradient.dtype)
    gram = dot(constraints, constraints.T) + RIDGE * eye
    linear = dot(constraints, gradient) + margin * gram.sum(axis=1)
    scales = lax.rsqrt(jnp.diagonal(gram))
    factor = jnp.linalg.cholesky(scales[:, None] * gram * scales + 1e-5 * eye)
    target = -solve_triangular(factor, scales * linear, lower=True)
    return gradient + dot(
        margin + scales * optax.nnls(factor.T, target, _SOLVER_STEPS), constraints
    )


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    size = spec.memory_size // spec.num_tasks

    def empty(_: Variables) -> Rings:
        blank, zero = spec.blank_batch(size), jnp.zeros((), jnp.int32)
        rings = jax.tree.map(lambda x: jnp.zeros((spec.num_tasks, *x.shape), x.dtype), blank)
        return Rings(rings, zero, zero)

    def update(
        model: Model, rings: Rings, batch: Batch, key: Array
    ) -> tuple[Variables, Rings, Metrics]:
        def iterate(variables: Variables, _: Array) -> tuple[Variables, Array]:
            def gradient(rows: Batch) -> tuple[Array, Tree, Tree]:
                return baseline.gradient(network, variables.params, lambda f: f.cross_entropy(rows))

            def constrain(task: Array, constraints: Array) -> Array:
                _, gradients, _ = gradient(select(rings.exemplars, task))
                return constraints.at[task].set(ravel_pytree(gradients)[0])

            loss, gradients, statistics = gradient(batch)
            flat, unravel = ravel_pytree(gradients)
            none = jnp.zeros((max(spec.num_tasks - 1, 1), len(flat)), flat.dtype)
            constraints = lax.fori_loop(0, rings.task, constrain, none)
            violated = jnp.any(dot(constraints, flat) < 0)
            flat = when(violated, lambda flat: project(flat, constraints, settings.margin), flat)
            return calls.descend(variables, unravel(flat), statistics, settings.learning_rate), loss

        variables, metrics = baseline.repeat(settings.iterations, iterate, model.network, key)
        return variables, store(rings, batch), metrics

    def store(rings: Rings, batch: Batch) -> Rings:
        ends = rings.offered + jnp.cumsum(batch.mask, dtype=jnp.int32)
        places = jnp.where(batch.mask & (ends > ends[-1] - size), (ends - 1) % size, size)
        exemplars = jax.tree.map(
            lambda held, new: held.at[rings.task, places].set(new, mode="drop"),
            rings.exemplars,
            batch,
        )
        return Rings(exemplars, rings.task, ends[-1])

    def end_task(state: State, batch: Batch) -> tuple[State, Metrics]:
        # Tasks past the number that was announced share the last ring.
        task = jnp.minimum(state.memory.task + 1, spec.num_tasks - 1)
        return state._replace(memory=state.memory._replace(task=task, offered=0 * task)), {}

    def remove(rings: Rings, label: Array) -> Rings:
        return rings._replace(exemplars=erase(rings.exemplars, rings.exemplars.labels == label))

    baseline.require_memory(spec, least=spec.num_tasks)
    network = baseline.classifier(network, spec)
    return baseline.learner(network, spec, empty, update, remove)._replace(end_task=end_task)
