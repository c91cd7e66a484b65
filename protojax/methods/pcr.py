"""Proxy-based Contrastive Replay (Lin et al., CVPR 2023).

A cosine classifier in which only the classes of the batch and its replay compete.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import augment, losses, memory
from protojax.learner import Batch, Learner, Spec, as_float, concatenate
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Loss, Model
from protojax.models import heads
from protojax.ranges import Positive


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    learning_rate: Positive = 0.1
    temperature: Positive = 0.09


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def with_views(batch: Batch, key: Array) -> Batch:
        plain = batch._replace(inputs=as_float(batch.inputs))
        return concatenate(plain, plain._replace(inputs=augment.strong_view(key, plain.inputs)))

    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        def loss(forward: Forward) -> Array:
            logits = jnp.concatenate([forward(new).head, forward(replay).head])
            both = concatenate(new, replay)
            return losses.proxy_contrastive_loss(logits, both.labels, mask=both.mask)

        keys = jax.random.split(key, 3)
        new = with_views(batch, keys[0])
        replay = with_views(memory.sample(exemplars, keys[1], settings.replay_rows), keys[2])
        return loss

    baseline.require_memory(spec)
    head = heads.Cosine(spec.num_classes, settings.temperature)
    network = heads.replace_last_layer(network, head)
    return baseline.replay_learner(settings, network, spec, make_loss)
