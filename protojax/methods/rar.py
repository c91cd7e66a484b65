"""Repeated Augmented Rehearsal (Zhang et al., NeurIPS 2022).

Experience replay, repeated many times on each batch, with RandAugment against overfitting.
The nearest mean of exemplars predicts.
"""

import dataclasses
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import augment, losses, memory, randaugment
from protojax.learner import Batch, Learner, Spec, as_float, concatenate
from protojax.methods import baseline, nearest_mean
from protojax.methods.baseline import Forward, Loss, Model
from protojax.ranges import Fraction, Positive, PositiveCount

_TEMPERATURE = 0.1  # Of the probabilities that the means give.


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    learning_rate: Positive = 0.1
    repeats: PositiveCount = 10
    operations: PositiveCount = 3
    strength: Fraction = 14 / 30
    nearest_mean: bool = True


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        def loss(forward: Forward) -> Array:
            logits, new = forward(views).head, jnp.arange(len(views.mask)) < len(batch.mask)
            first, second = (
                losses.cross_entropy(logits, views.labels, mask=views.mask & part)
                for part in (new, ~new)
            )
            return first + second

        draw_key, view_key = jax.random.split(key)
        both = concatenate(batch, memory.sample(exemplars, draw_key, settings.replay_rows))
        changes = [partial(randaugment.change, strength=settings.strength)] * settings.operations
        views = both._replace(inputs=augment.each_row(view_key, as_float(both.inputs), *changes))
        return loss

    baseline.require_memory(spec)
    repeated = dataclasses.replace(settings, iterations=settings.repeats * settings.iterations)
    network = baseline.classifier(network, spec)
    learner = baseline.replay_learner(repeated, network, spec, make_loss)
    if settings.nearest_mean:
        return nearest_mean.predicting(learner, network, _TEMPERATURE)
    return learner
