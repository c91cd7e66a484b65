"""Repeated Augmented Rehearsal (Zhang et al., NeurIPS 2022).

Experience replay, repeated many times on each batch, with RandAugment against overfitting.
"""

import dataclasses
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import augment, losses, memory, randaugment
from protojax.learner import Batch, Learner, Spec, as_float, concatenate
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Loss, Model
from protojax.ranges import Fraction, Positive, PositiveCount


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    learning_rate: Positive = 0.1
    repeats: PositiveCount = 10
    strength: Fraction = 14 / 30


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
        change = partial(randaugment.change, strength=settings.strength)
        views = both._replace(inputs=augment.each_row(view_key, as_float(both.inputs), change))
        return loss

    baseline.require_memory(spec)
    repeated = dataclasses.replace(settings, iterations=settings.repeats * settings.iterations)
    return baseline.replay_learner(repeated, baseline.classifier(network, spec), spec, make_loss)
