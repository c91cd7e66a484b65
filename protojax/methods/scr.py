"""Supervised Contrastive Replay (Mai et al., CVPR Workshops 2021).

A contrastive loss on the batch and a large replay; the nearest mean of exemplars predicts.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import augment, losses, memory
from protojax.learner import Batch, Learner, Spec, as_float, concatenate
from protojax.methods import baseline, nearest_mean
from protojax.methods.baseline import Forward, Loss, Model
from protojax.models import heads
from protojax.ranges import Positive, RowCount


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    learning_rate: Positive = 0.1
    temperature: Positive = 0.07
    replay_rows: RowCount = 100


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        def loss(forward: Forward) -> Array:
            projected = jnp.concatenate([forward(plain).head, forward(views).head])
            _, labels, mask = concatenate(plain, views)
            return losses.supcon_loss(
                projected, labels, temperature=settings.temperature, mask=mask
            )

        draw_key, view_key = jax.random.split(key)
        plain = concatenate(batch, memory.sample(exemplars, draw_key, settings.replay_rows))
        views = plain._replace(inputs=augment.strong_view(view_key, as_float(plain.inputs)))
        return loss

    baseline.require_memory(spec)
    network = heads.replace_last_layer(network, heads.Projection())
    learner = baseline.replay_learner(settings, network, spec, make_loss)
    return nearest_mean.predicting(learner, network, settings.temperature)
