"""Maximally Interfered Retrieval (Aljundi et al., NeurIPS 2019).

It replays the exemplars that a step on the new batch alone would harm most.
"""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array, lax

from protojax import memory
from protojax.learner import Batch, Learner, Spec, Tree, select
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Loss, Model
from protojax.ranges import PositiveCount


@dataclasses.dataclass(frozen=True)
class Settings(baseline.Settings):
    candidates: PositiveCount = 50


def most_interfered(
    network: nn.Module,
    params: Tree,
    rate: float,
    loss: Loss,
    harm: Callable[[Forward], Array],
    candidates: Batch,
    batch: Batch,
) -> Batch:
    """As many candidates as the batch has rows: those whose `harm` a step on `loss` raises most."""
    _, gradients, _ = baseline.gradient(network, params, loss)
    trial = optax.tree.add_scale(params, -rate, gradients)
    rises = harm(Forward(network, trial)) - harm(Forward(network, params))
    rows = min(len(batch.mask), len(rises))
    chosen = select(candidates, lax.top_k(jnp.where(candidates.mask, rises, -jnp.inf), rows)[1])
    return chosen._replace(mask=chosen.mask & (jnp.arange(rows) < batch.mask.sum()))


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        def loss(forward: Forward) -> Array:
            return forward.cross_entropy(batch)

        def harm(forward: Forward) -> Array:
            logits = forward(candidates).head
            return optax.softmax_cross_entropy_with_integer_labels(logits, candidates.labels)

        candidates, params = (
            memory.sample(exemplars, key, settings.candidates),
            model.network.params,
        )
        replay = most_interfered(network, params, rate, loss, harm, candidates, batch)
        return lambda forward: loss(forward) + forward.cross_entropy(replay)

    baseline.require_memory(spec)
    network, rate = baseline.classifier(network, spec), settings.learning_rate
    return baseline.replay_learner(network, spec, rate, settings.iterations, make_loss)
