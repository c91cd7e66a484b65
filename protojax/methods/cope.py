"""Continual Prototype Evolution.

De Lange and Tuytelaars, "Continual Prototype Evolution: Learning Online from Non-Stationary Data
Streams", ICCV 2021. A network learns to place features near slowly moving class prototypes, while
a class-balanced memory replays the past.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax import losses, memory, prototypes
from protojax.errors import UserError
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, as_float, concatenate
from protojax.models import calls
from protojax.prototypes import normalize
from protojax.ranges import Fraction, Positive, PositiveCount


@dataclasses.dataclass(frozen=True)
class Settings:
    learning_rate: Positive = 0.01
    iterations: PositiveCount = 1
    temperature: Positive = 0.1
    momentum: Fraction = 0.99
    attractor: bool = True
    repellor: bool = True
    pseudo_prototypes: bool = True
    renormalize: bool = False


class Model(NamedTuple):
    network: calls.Variables
    prototypes: Array  # [classes, features]. Those of unseen classes wait at their random start.
    seen: Array  # [classes]


class State(NamedTuple):
    model: Model
    memory: memory.Memory
    key: Array
    step: Array


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner[State, Model]:
    if not (settings.attractor or settings.repellor):
        raise UserError("CoPE needs a loss: set method.attractor or method.repellor to True.")

    def init(key: Array) -> State:
        network_key, prototype_key, key = jax.random.split(key, 3)
        shape = (spec.num_classes, calls.feature_width(network, spec))
        model = Model(
            network=calls.init(network, network_key, spec),
            prototypes=normalize(jax.random.uniform(prototype_key, shape, jnp.float32)),
            seen=jnp.zeros(spec.num_classes, bool),
        )
        return State(model, memory.empty(spec, balanced=True), key, jnp.zeros((), jnp.int32))

    def step(state: State, batch: Batch) -> tuple[State, Metrics]:
        admit_key, replay_key, add_key = jax.random.split(
            jax.random.fold_in(state.key, state.step), 3
        )
        arrived = prototypes.present(batch.labels, batch.mask, spec.num_classes)
        model = state.model._replace(seen=state.model.seen | arrived)
        exemplars = memory.admit(state.memory, batch, admit_key)
        model, embedded, metrics = rehearse(model, exemplars, batch, replay_key)
        moved = prototypes.move_toward(model.prototypes, *embedded, momentum=settings.momentum)
        return state._replace(
            model=model._replace(prototypes=normalize(moved) if settings.renormalize else moved),
            memory=memory.add(exemplars, batch, add_key),
            step=state.step + 1,
        ), metrics

    def rehearse(
        model: Model, exemplars: memory.Memory, batch: Batch, key: Array
    ) -> tuple[Model, Batch, Metrics]:
        """Also returns the features of every replay, and the last ones of the batch."""
        rows = len(batch.labels)

        def iterate(model: Model, iteration: Array) -> tuple[Model, Tree]:
            draw_key = jax.random.fold_in(key, iteration)
            both = concatenate(batch, memory.sample(exemplars, draw_key, rows, batch.mask.sum()))
            model, features, metrics = descend(model, both)
            counts = (jnp.arange(len(features)) >= rows) | (iteration == settings.iterations - 1)
            return model, (Batch(features, both.labels, both.mask & counts), metrics)

        model, (embedded, metrics) = lax.scan(iterate, model, jnp.arange(settings.iterations))
        embedded = jax.tree.map(lambda x: lax.collapse(x, 0, 2), embedded)
        return model, embedded, jax.tree.map(jnp.mean, metrics)

    def descend(model: Model, batch: Batch) -> tuple[Model, Array, Metrics]:
        def loss(params: Tree) -> tuple[Array, tuple[Array, Tree, Metrics]]:
            features, statistics = calls.train(network, params, as_float(batch.inputs), batch.mask)
            features = normalize(features)
            terms = losses.ppp_terms(
                features,
                batch.labels,
                model.prototypes,
                model.seen,
                temperature=settings.temperature,
                mask=batch.mask,
                pseudo_prototypes=settings.pseudo_prototypes,
            )
            total = settings.attractor * terms.attractor + settings.repellor * terms.repellor
            return total, (features, statistics, {"loss": total, **terms._asdict()})

        params = model.network.params
        gradients, (features, statistics, metrics) = jax.grad(loss, has_aux=True)(params)
        variables = calls.descend(model.network, gradients, statistics, settings.learning_rate)
        return model._replace(network=variables), features, metrics

    def embed(model: Model, inputs: Array) -> Array:
        return normalize(calls.infer(network, model.network, as_float(inputs)))

    def predict(model: Model, inputs: Array) -> Array:
        scores = embed(model, inputs) @ model.prototypes.T / settings.temperature
        return jnp.where(model.seen, scores, -jnp.inf)

    def forget(state: State, label: Array) -> State:
        network, vectors, seen = state.model
        fresh = normalize(jax.random.uniform(state.key, vectors.shape[1:], vectors.dtype))
        model = Model(network, vectors.at[label].set(fresh), seen.at[label].set(False))
        return state._replace(model=model, memory=memory.remove(state.memory, label))

    learner = Learner(init, step, None, lambda state: state.model, embed, predict, forget=forget)
    return learner._replace(prototypes=lambda state: normalize(state.model.prototypes))
