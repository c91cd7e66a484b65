"""Supervised Contrastive Replay (Mai et al., CVPR Workshops 2021).

A contrastive loss on the batch and a large replay; the nearest mean of exemplars predicts.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from protojax import augment, losses, memory, prototypes
from protojax.learner import Batch, Learner, Spec, as_float, concatenate
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Loss, Model, State
from protojax.models import heads
from protojax.ranges import Positive, RowCount


@dataclasses.dataclass(frozen=True)
class Settings(baseline.ReplaySettings):
    learning_rate: Positive = 0.1
    temperature: Positive = 0.07
    replay_rows: RowCount = 100


class Predictor(NamedTuple):
    model: Model
    means: Array  # [classes, features]; zero for a class that has no exemplar.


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

    def prepare(state: State) -> Predictor:
        inputs, labels, held = memory.contents(state.memory)
        features = baseline.infer_many(network, state.model.network, inputs).features
        means = prototypes.class_means(
            prototypes.normalize(features), labels, held, spec.num_classes
        )
        return Predictor(state.model, means)

    def embed(predictor: Predictor, inputs: Array) -> Array:
        return prototypes.normalize(learner.embed(predictor.model, inputs))

    def predict(predictor: Predictor, inputs: Array) -> Array:
        cosines = prototypes.cosines(embed(predictor, inputs), predictor.means)
        return jnp.where(predictor.model.seen, cosines / settings.temperature, -jnp.inf)

    baseline.require_memory(spec)
    network = heads.replace_last_layer(network, heads.Projection())
    learner = baseline.replay_learner(settings, network, spec, make_loss)
    learner = learner._replace(prototypes=lambda state: prepare(state).means)
    return learner._replace(prepare=prepare, embed=embed, predict=predict)  # type: ignore[arg-type]
