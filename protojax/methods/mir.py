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
from protojax.ranges import RowCount


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    candidates: RowCount = 50


def most_interfered(
    settings: Settings,
    network: nn.Module,
    params: Tree,
    loss: Loss,
    harm: Callable[[Forward], Array],
    candidates: Batch,
) -> Batch:
    """The candidates whose `harm` a step on `loss` raises most."""
    _, gradients, _ = baseline.gradient(network, params, loss)
    trial = optax.tree.add_scale(params, -settings.learning_rate, gradients)
    rises = harm(Forward(network, trial)) - harm(Forward(network, params))
    rows = min(settings.replay_rows, len(rises))
    return select(candidates, lax.top_k(jnp.where(candidates.mask, rises, -jnp.inf), rows)[1])


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        def loss(forward: Forward) -> Array:
            return forward.cross_entropy(batch)

        def harm(forward: Forward) -> Array:
            logits = forward(candidates).head
            return optax.softmax_cross_entropy_with_integer_labels(logits, candidates.labels)

        candidates = memory.sample(exemplars, key, settings.candidates)
        replay = most_interfered(settings, network, model.network.params, loss, harm, candidates)
        return lambda forward: loss(forward) + forward.cross_entropy(replay)

    baseline.require_memory(spec)
    network = baseline.classifier(network, spec)
    return baseline.replay_learner(settings, network, spec, make_loss)
