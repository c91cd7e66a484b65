"""Prediction by the nearest mean of a class's exemplars, in place of a network's head."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from protojax import memory, prototypes
from protojax.learner import Learner
from protojax.methods import baseline
from protojax.methods.baseline import Model, State
from protojax.models import heads


class Predictor(NamedTuple):
    model: Model
    means: Array  # [classes, features]; zero for a class that has no exemplar.


def predicting(learner: Learner, network: heads.Headed, temperature: float) -> Learner:
    """A `baseline.replay_learner` that learns as before."""

    def prepare(state: State) -> Predictor:
        inputs, labels, held = memory.contents(state.memory)
        features = baseline.infer_many(network, state.model.network, inputs).features
        units, classes = prototypes.normalize(features), len(state.model.seen)
        return Predictor(state.model, prototypes.class_means(units, labels, held, classes))

    def embed(predictor: Predictor, inputs: Array) -> Array:
        return prototypes.normalize(learner.embed(predictor.model, inputs))

    def predict(predictor: Predictor, inputs: Array) -> Array:
        cosines = prototypes.cosines(embed(predictor, inputs), predictor.means)
        return jnp.where(predictor.model.seen, cosines / temperature, -jnp.inf)

    def means(state: State) -> Array:
        return prepare(state).means

    return learner._replace(prepare=prepare, embed=embed, predict=predict, prototypes=means)
