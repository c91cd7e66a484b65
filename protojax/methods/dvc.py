"""Dual View Consistency (Gu et al., CVPR 2022).

Two views of each row must agree, and it replays the exemplars whose gradients a step on the new
batch would lengthen most.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import augment, losses, memory
from protojax.learner import Batch, Learner, Spec, as_float, concatenate
from protojax.methods import baseline, mir
from protojax.methods.baseline import Forward, Loss, Model, State
from protojax.models import heads
from protojax.ranges import NonNegative, Positive


@dataclasses.dataclass(frozen=True)
class Settings(mir.Settings):
    learning_rate: Positive = 0.1
    consistency_weight: NonNegative = 4.0


def agreement_loss(first: Array, second: Array, joint: Array, mask: Array, weight: float) -> Array:
    """Draws two views' probabilities to the joint ones, and each one's mean away from one class."""
    probabilities = jax.nn.softmax(jnp.stack([first, second, joint]))
    gap = losses.masked_mean(jnp.abs(probabilities[:2] - probabilities[2]), mask[:, None])
    means = losses.masked_mean(probabilities, mask[:, None], axis=1)
    return weight * gap + jnp.sum(means * jnp.log(jnp.maximum(means, 1e-15))) / len(means)


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def paired(batch: Batch, key: Array) -> Batch:
        inputs = as_float(batch.inputs)
        return batch._replace(inputs=jnp.stack([inputs, augment.strong_view(key, inputs)], axis=1))

    def unpaired(pairs: Batch) -> Batch:
        return concatenate(*(pairs._replace(inputs=pairs.inputs[:, view]) for view in range(2)))

    def loss(forward: Forward, pairs: Batch) -> Array:
        both = unpaired(pairs)
        logits = forward(both).head
        first, second = jnp.split(logits, 2)
        joint: Array = heads.Joint().apply({"params": forward.params["joint"]}, first, second)  # type: ignore[assignment]
        agreement = agreement_loss(first, second, joint, pairs.mask, settings.consistency_weight)
        return losses.cross_entropy(logits, both.labels, mask=both.mask) + agreement

    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        def gradient_length(forward: Forward) -> Array:
            """The L1 norm of each candidate's gradient in the last layer."""
            features, logits = (x[: len(candidates.mask)] for x in forward(unpaired(candidates)))
            errors = jax.nn.softmax(logits) - jax.nn.one_hot(candidates.labels, spec.num_classes)
            return jnp.abs(errors).sum(axis=1) * jnp.abs(features).sum(axis=1)

        keys, params = jax.random.split(key, 3), model.network.params
        new = paired(batch, keys[0])
        candidates = paired(memory.sample(exemplars, keys[1], settings.candidates), keys[2])
        replay = mir.most_interfered(
            settings, network, params, lambda f: loss(f, new), gradient_length, candidates
        )
        return lambda forward: loss(forward, new) + loss(forward, replay)

    def init(key: Array) -> State:
        state, logits = learner.init(key), jnp.zeros((1, spec.num_classes), jnp.float32)
        joint = heads.Joint().init(jax.random.fold_in(key, 2), logits, logits)["params"]
        variables = state.model.network
        variables = variables._replace(params={**variables.params, "joint": joint})
        return state._replace(model=state.model._replace(network=variables))

    baseline.require_memory(spec)
    network = baseline.classifier(network, spec)
    learner = baseline.replay_learner(settings, network, spec, make_loss)
    return learner._replace(init=init)
