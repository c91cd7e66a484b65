"""PPE's network, frozen early, under WISP's classifier.

Drift under old prototypes costs PPE more than its later training gains. Here the network learns
from the first batches only, and classes are then compared by a streaming discriminant.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from protojax import augment, discriminant
from protojax.control import when
from protojax.learner import Batch, Learner, Metrics, Spec
from protojax.methods import ppe
from protojax.ranges import NonNegative, Positive, PositiveCount

_RECENT_ROWS = 30  # Of a class, in its mean while the network learns.


@dataclasses.dataclass(frozen=True)
class Settings:
    learning_rate: Positive = ppe.Settings.learning_rate
    learning_steps: PositiveCount = 400
    mirror: bool = True
    shrinkage: NonNegative = 0.1


class State(NamedTuple):
    encoder: ppe.State
    moments: discriminant.Moments


class Model(NamedTuple):
    encoder: ppe.Model
    discriminant: discriminant.Discriminant


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner[State, Model]:
    encoder = ppe.make(ppe.Settings(settings.learning_rate), network, spec)

    def init(key: Array) -> State:
        state = encoder.init(key)._replace(bases={})  # No later stage needs them.
        return State(state, discriminant.empty(*state.weights.prototypes.shape))

    def step(state: State, batch: Batch) -> tuple[State, Metrics]:
        def learn(old: tuple[State, Array]) -> tuple[State, Array]:
            learned, metrics = encoder.step(old[0].encoder, batch)
            # Earlier features go stale. After the last step they only stand in for fresh ones.
            rows = jnp.where(learned.step < settings.learning_steps, _RECENT_ROWS, 1)
            return State(learned, discriminant.discount(old[0].moments, rows)), metrics["loss"]

        learning = state.encoder.stage.first & (state.encoder.step < settings.learning_steps)
        state, loss = when(learning, learn, (state, jnp.zeros((), jnp.float32)))
        features = encode(encoder.prepare(state.encoder), batch.inputs)
        moments = discriminant.update(state.moments, features, batch.labels, batch.mask)
        return state._replace(moments=moments), {"loss": loss}

    def end_task(state: State, batch: Batch) -> tuple[State, Metrics]:
        stage = state.encoder.stage._replace(first=jnp.zeros((), bool))
        return state._replace(encoder=state.encoder._replace(stage=stage)), {}

    def encode(model: ppe.Model, inputs: Array) -> Array:
        if not settings.mirror or inputs.ndim != 4:
            return encoder.embed(model, inputs)
        both = encoder.embed(model, jnp.concatenate([inputs, augment.mirror(inputs)]))
        return both.reshape(2, len(inputs), -1).mean(axis=0)

    def prepare(state: State) -> Model:
        solved = discriminant.solve(state.moments, settings.shrinkage)
        return Model(encoder.prepare(state.encoder), solved)

    def embed(model: Model, inputs: Array) -> Array:
        return encode(model.encoder, inputs)

    def predict(model: Model, inputs: Array) -> Array:
        return discriminant.scores(model.discriminant, embed(model, inputs))

    def forget(state: State, label: Array) -> State:
        assert encoder.forget
        return State(
            encoder.forget(state.encoder, label), discriminant.remove(state.moments, label)
        )

    learner = Learner(init, step, end_task, prepare, embed, predict, forget=forget)
    return learner._replace(prototypes=lambda state: state.moments.origin + state.moments.means)
