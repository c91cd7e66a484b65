"""Greedy Gradient-based Sample Selection (Aljundi et al., NeurIPS 2019).

The memory favours samples whose gradients point away from those of the exemplars that it has.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from protojax import losses, memory
from protojax.control import when
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, as_float
from protojax.methods import baseline
from protojax.methods.baseline import Model
from protojax.models import calls
from protojax.models.calls import Variables
from protojax.prototypes import normalize
from protojax.ranges import PositiveCount

_FIRST_SCORE = 0.1


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    comparisons: PositiveCount = 10


def swap(exemplars: memory.Memory, batch: Batch, key: Array) -> memory.Memory:
    """Lets each row challenge an exemplar, likelier one with a high score. Both carry scores."""
    draw_key, duel_key = jax.random.split(key)
    old, size = exemplars.inputs[1], len(exemplars.labels)
    odds = jnp.log(old - old.min() + 1e-9) + jax.random.gumbel(draw_key, old.shape, old.dtype)
    turns = jnp.cumsum(batch.mask) - 1
    slots = lax.top_k(odds, min(len(turns), size))[1].at[turns].get(mode="clip")
    wins = jax.random.bernoulli(duel_key, (old[slots] + 1) / (old[slots] + batch.inputs[1] + 2))
    return memory.write(exemplars, slots, batch._replace(mask=batch.mask & wins & (turns < size)))


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def empty(_: Variables) -> memory.Memory:
        exemplars = memory.empty(spec, balanced=False)
        return exemplars._replace(inputs=(exemplars.inputs, jnp.zeros(spec.memory_size, "f")))

    def draw(exemplars: memory.Memory, key: Array, batches: int) -> Batch:
        """`[batches, rows]` distinct exemplars, as far as they go."""
        rows = settings.replay_rows
        (inputs, _), labels, mask = memory.sample(exemplars, key, batches * rows)
        drawn = Batch(inputs, labels, jnp.pad(mask, (0, batches * rows - len(mask))))
        return jax.tree.map(lambda x: jnp.resize(x, (batches, rows, *x.shape[1:])), drawn)

    def update(
        model: Model, exemplars: memory.Memory, batch: Batch, key: Array
    ) -> tuple[Variables, memory.Memory, Metrics]:
        def descend(variables: Variables, rows: Batch) -> tuple[Variables, Array]:
            rate = settings.learning_rate
            return baseline.sgd(
                network, variables, rate, lambda forward: forward.cross_entropy(rows)
            )

        def iterate(variables: Variables, replay: Batch) -> tuple[Variables, Array]:
            variables, loss = descend(variables, batch)
            return when(replay.mask.any(), lambda each: descend(each, replay)[0], variables), loss

        replay_key, store_key = jax.random.split(key)
        replays = draw(exemplars, replay_key, settings.iterations)
        variables, each = lax.scan(iterate, model.network, replays)
        return variables, store(variables, exemplars, batch, store_key), {"loss": each.mean()}

    def store(
        variables: Variables, exemplars: memory.Memory, batch: Batch, key: Array
    ) -> memory.Memory:
        def direction(rows: Batch) -> Array:
            def loss(params: Tree) -> Array:
                outputs = calls.infer(
                    network, variables._replace(params=params), as_float(rows.inputs)
                )
                return losses.cross_entropy(outputs.head, rows.labels, mask=rows.mask)

            return normalize(ravel_pytree(jax.grad(loss)(variables.params))[0])

        def similarity(rows: Batch) -> Array:
            cosines = jnp.where(others.mask.any(axis=1), directions @ direction(rows), -1)
            return jnp.where(others.mask.any(), cosines.max(), _FIRST_SCORE)

        draw_key, add_key, swap_key = jax.random.split(key, 3)
        others = draw(exemplars, draw_key, settings.comparisons)
        directions = lax.map(direction, others)
        room = spec.memory_size - exemplars.layout.counts[0]
        fits = batch.mask & (jnp.cumsum(batch.mask) <= room)
        challenges = batch.mask & ~fits & (similarity(batch) < 0)
        singles = jax.tree.map(lambda x: x[:, None], batch)
        unscored = jnp.zeros(len(fits), "f")
        scores = when((fits | challenges).any(), lambda _: lax.map(similarity, singles), unscored)
        scored = batch._replace(inputs=(batch.inputs, scores))  # type: ignore[arg-type]
        exemplars = memory.offer(exemplars, scored._replace(mask=fits), add_key)
        return swap(exemplars, scored._replace(mask=challenges), swap_key)

    baseline.require_memory(spec)
    network = baseline.classifier(network, spec)
    return baseline.learner(network, spec, empty, update)
