"""Dark Experience Replay++ (Buzzega et al., NeurIPS 2020).

Each exemplar keeps the logits that it had on arrival, and the network is held to them.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import losses, memory
from protojax.learner import Batch, Learner, Metrics, Spec
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Model
from protojax.models.calls import Variables
from protojax.ranges import NonNegative, Positive


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    learning_rate: Positive = 0.03
    logit_weight: NonNegative = 0.1
    label_weight: NonNegative = 0.5


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def empty(_: Variables) -> memory.Memory:
        exemplars = memory.empty(spec, balanced=False)
        logits = jnp.zeros((spec.memory_size, spec.num_classes), jnp.float32)
        return exemplars._replace(inputs=(exemplars.inputs, logits))

    def update(
        model: Model, exemplars: memory.Memory, batch: Batch, key: Array
    ) -> tuple[Variables, memory.Memory, Metrics]:
        def draw(key: Array) -> tuple[Batch, Array]:
            (inputs, logits), labels, mask = memory.sample(exemplars, key, settings.replay_rows)
            return Batch(inputs, labels, mask), logits

        def iterate(variables: Variables, key: Array) -> tuple[Variables, Array]:
            def loss(forward: Forward) -> Array:
                squares = jnp.square(forward(first).head - targets)
                return (
                    forward.cross_entropy(batch)
                    + settings.logit_weight * losses.masked_mean(squares, first.mask[:, None])
                    + settings.label_weight * forward.cross_entropy(second)
                )

            (first, targets), (second, _) = map(draw, jax.random.split(key))
            return baseline.sgd(network, variables, settings.learning_rate, loss)

        learn_key, store_key = jax.random.split(key)
        logits = Forward(network, model.network.params)(batch).head
        variables, metrics = baseline.repeat(settings.iterations, iterate, model.network, learn_key)
        with_logits = batch._replace(inputs=(batch.inputs, logits))  # type: ignore[arg-type]
        return variables, memory.offer(exemplars, with_logits, store_key), metrics

    baseline.require_memory(spec)
    network = baseline.classifier(network, spec)
    return baseline.learner(network, spec, empty, update)
