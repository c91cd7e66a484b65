"""iCaRL (Rebuffi et al., CVPR 2017), in the online form that the CoPE paper compares with.

It distils old logits, herds exemplars when a task ends, and predicts by the nearest exemplar mean.
"""

import dataclasses
import math
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from protojax import losses, memory, prototypes
from protojax.control import max_over_seeds
from protojax.learner import Batch, Learner, Metrics, Spec, as_float, concatenate, erase, select
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Model, State
from protojax.models import calls
from protojax.models.calls import Variables
from protojax.ranges import NonNegative, PositiveCount

_NEVER = 2**30  # The rank of a row that herding did not take.


@dataclasses.dataclass(frozen=True)
class Settings(baseline.Settings):
    distillation_weight: NonNegative = 1.0
    task_sample: PositiveCount = 1000


class Kept(NamedTuple):
    exemplars: Batch  # [size]
    ranks: Array  # [size]: the order in which herding took each, within its class.
    logits: Array  # [size, classes], as of the last task's end.
    candidates: memory.Memory  # A sample of the current task.


class Predictor(NamedTuple):
    model: Model
    means: Array  # [classes, classes]


def herd(rows: Batch, num_classes: int, steps: Array) -> Array:
    """Ranks each class's first `steps` rows, so that every prefix has about the class's mean."""
    features, labels, mask = rows
    offsets = features - prototypes.class_means(features, labels, mask, num_classes)[labels]
    numbers = jnp.arange(len(labels))

    def take(rank: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        ranks, sums = carry
        free = mask & (ranks == _NEVER)
        costs = jnp.where(free, jnp.sum(jnp.square(sums[labels] + offsets), axis=1), jnp.inf)
        best = free & (costs == jax.ops.segment_min(costs, labels, num_classes)[labels])
        firsts = jax.ops.segment_min(jnp.where(best, numbers, _NEVER), labels, num_classes)
        taken = offsets.at[firsts].get(mode="fill", fill_value=0)
        return ranks.at[firsts].set(rank, mode="drop"), sums + taken

    sums = jnp.zeros((num_classes, features.shape[1]), features.dtype)
    return lax.fori_loop(0, steps, take, (jnp.full(len(labels), _NEVER, jnp.int32), sums))[0]


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    size, classes = spec.memory_size, spec.num_classes

    def no_candidates() -> memory.Memory:
        return memory.empty(spec._replace(memory_size=settings.task_sample), balanced=True)

    def empty(_: Variables) -> Kept:
        exemplars = jax.tree.map(jnp.zeros_like, spec.blank_batch(size))
        return Kept(exemplars, exemplars.labels, jnp.zeros((size, classes), "f"), no_candidates())

    def update(
        model: Model, kept: Kept, batch: Batch, key: Array
    ) -> tuple[Variables, Kept, Metrics]:
        def descend(rows: int, variables: Variables, drawn: Array) -> tuple[Variables, Array]:
            def loss(forward: Forward) -> Array:
                new, now = jnp.split(forward(concatenate(batch, old)).head, [len(batch.mask)])
                now = jax.nn.log_softmax(now)
                divergences = optax.kl_divergence(now, jax.nn.softmax(kept.logits[slots])) / classes
                distillation = losses.masked_mean(divergences, old.mask)
                cross_entropy = losses.cross_entropy(new, batch.labels, mask=batch.mask)
                return cross_entropy + settings.distillation_weight * distillation

            slots = jnp.flatnonzero(drawn, size=rows)
            old = select(kept.exemplars, slots)._replace(mask=jnp.arange(rows) < drawn.sum())
            return baseline.sgd(network, variables, settings.learning_rate, loss)

        def iterate(variables: Variables, key: Array) -> tuple[Variables, Array]:
            _, labels, held = kept.exemplars
            counts = jnp.zeros(classes, jnp.int32).at[labels].add(held)
            drawn = held & (kept.ranks == jax.random.randint(key, counts.shape, 0, counts)[labels])
            # Early in a stream few classes are old, and padding would be most of the work.
            sizes = sorted({2 * math.ceil(min(classes, size) / parts) for parts in (2, 4, 8)})
            least = max_over_seeds(jnp.sum(jnp.array(sizes) < drawn.sum()))
            return lax.switch(least, [partial(descend, rows) for rows in sizes], variables, drawn)

        learn_key, store_key = jax.random.split(key)
        variables, metrics = baseline.repeat(settings.iterations, iterate, model.network, learn_key)
        candidates = memory.offer(kept.candidates, batch, store_key)
        return variables, kept._replace(candidates=candidates), metrics

    def everything(state: State) -> tuple[Batch, Array]:
        """The exemplars and then the candidates, and their logits."""
        pool = concatenate(state.memory.exemplars, memory.contents(state.memory.candidates))
        return pool, baseline.infer_many(network, state.model.network, pool.inputs).head

    def end_task(state: State, batch: Batch) -> tuple[State, Metrics]:
        (pool, logits), quota = everything(state), size // state.model.seen.sum()
        herded = (state.memory.candidates.layout.counts > 0)[pool.labels]
        steps = jnp.minimum(quota, len(herded))
        new_ranks = herd(Batch(logits, pool.labels, pool.mask & herded), classes, steps)
        ranks = jnp.where(herded, new_ranks, jnp.pad(state.memory.ranks, (0, settings.task_sample)))
        dropped = ~pool.mask | (ranks >= quota)
        slots = jnp.argsort(dropped)[:size]
        exemplars = erase(select(pool, slots), dropped[slots])
        kept = Kept(exemplars, ranks[slots], logits[slots], no_candidates())
        return state._replace(memory=kept), {}

    def prepare(state: State) -> Predictor:
        pool, logits = everything(state)
        return Predictor(state.model, prototypes.class_means(logits, *pool[1:], classes))

    def embed(predictor: Predictor, inputs: Array) -> Array:
        return calls.infer(network, predictor.model.network, as_float(inputs)).head

    def predict(predictor: Predictor, inputs: Array) -> Array:
        logits, means = embed(predictor, inputs), predictor.means
        squares = jnp.sum(logits**2, 1, keepdims=True) - 2 * logits @ means.T + jnp.sum(means**2, 1)
        return jnp.where(predictor.model.seen, -squares / 2, -jnp.inf)

    def remove(kept: Kept, label: Array) -> Kept:
        exemplars = erase(kept.exemplars, kept.exemplars.labels == label)
        return kept._replace(exemplars=exemplars, candidates=memory.remove(kept.candidates, label))

    baseline.require_memory(spec)
    network = baseline.classifier(network, spec)
    learner: Learner = baseline.learner(network, spec, empty, update, remove)
    learner = learner._replace(prototypes=lambda state: prepare(state).means)
    return learner._replace(end_task=end_task, prepare=prepare, embed=embed, predict=predict)
