"""Prototype Augmentation and Self-Supervision (Zhu et al., CVPR 2021), in one pass.

Each rotation of a class is a class of its own. Noisy prototypes stand in for old classes, and the
features are held to those of the last task's network. It stores no exemplars.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from protojax import losses, prototypes
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, as_float
from protojax.methods import baseline
from protojax.methods.baseline import Forward, Model, State
from protojax.models import calls, heads
from protojax.models.calls import Variables
from protojax.ranges import Fraction, NonNegative, Positive

_WEIGHT_DECAY = 2e-4


@dataclasses.dataclass(frozen=True)
class Settings(baseline.Settings):
    learning_rate: Positive = 0.001
    temperature: Positive = 0.1
    prototype_weight: NonNegative = 10.0
    distillation_weight: NonNegative = 10.0
    momentum: Fraction = 0.9


class Kept(NamedTuple):
    optimizer: Tree
    teacher: Variables  # The network at the last task's end.
    old: Array  # [classes]: those of earlier tasks.
    moments: Array  # [classes, features + 2]: moving averages of a feature, its mean square and 1.
    radius: Array

    @property
    def prototypes(self) -> Array:
        return self.moments[:, :-2] / jnp.maximum(self.moments[:, -1:], 1e-12)


def rotations(batch: Batch) -> Batch:
    """Images in four orientations, with class c in the k-th labelled 4c + k. Vectors have one."""
    x = batch.inputs
    if x.ndim != 4:
        return batch
    square = x.shape[1] == x.shape[2]
    views = (
        [jnp.rot90(x, k, (1, 2)) for k in range(4)]
        if square
        else [jnp.flip(x, axes) for axes in [(), (1,), (1, 2), (2,)]]
    )
    labels = 4 * batch.labels + jnp.arange(4, dtype=jnp.int32)[:, None]
    return Batch(jnp.concatenate(views), labels.ravel(), jnp.tile(batch.mask, 4))


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    turns = 4 if len(spec.input_shape) == 3 else 1
    head = heads.Linear(turns * spec.num_classes)
    network = heads.replace_last_layer(network, head)
    adam = optax.chain(optax.add_decayed_weights(_WEIGHT_DECAY), optax.scale_by_adam())

    def empty(variables: Variables) -> Kept:
        width = calls.feature_width(network.trunk, spec)
        old, moments = (
            jnp.zeros(spec.num_classes, bool),
            jnp.zeros((spec.num_classes, width + 2), "f"),
        )
        return Kept(adam.init(variables.params), variables, old, moments, jnp.zeros((), "f"))

    def update(
        model: Model, kept: Kept, batch: Batch, key: Array
    ) -> tuple[Variables, Kept, Metrics]:
        def classify(logits: Array, labels: Array, mask: Array) -> Array:
            classes = jnp.repeat(model.seen, turns)
            return losses.cross_entropy(logits / settings.temperature, labels, classes, mask=mask)

        def iterate(carry: tuple[Variables, Tree], key: Array) -> tuple[Tree, Array]:
            def loss(forward: Forward) -> Array:
                features, logits = forward(views)
                drift = optax.safe_norm(jnp.where(views.mask[:, None], features - targets, 0), 0.0)
                replayed: Array = head.apply({"params": forward.params["head"]}, noisy)  # type: ignore[assignment]
                return classify(logits, views.labels, views.mask) + kept.old.any() * (
                    settings.prototype_weight * classify(replayed, turns * drawn, batch.mask)
                    + settings.distillation_weight * drift
                )

            (variables, optimizer), (draw_key, noise_key) = carry, jax.random.split(key)
            drawn = jax.random.categorical(draw_key, jnp.log(kept.old), shape=batch.labels.shape)
            centres = kept.prototypes[drawn]
            noisy = centres + kept.radius * jax.random.normal(
                noise_key, centres.shape, centres.dtype
            )
            value, gradients, statistics = baseline.gradient(network, variables.params, loss)
            steps, optimizer = adam.update(gradients, optimizer, variables.params)
            return (
                calls.descend(variables, steps, statistics, settings.learning_rate),
                optimizer,
            ), value

        views, start = rotations(batch), (model.network, kept.optimizer)
        targets = calls.infer(network, kept.teacher, as_float(views.inputs)).features
        (variables, optimizer), metrics = baseline.repeat(settings.iterations, iterate, start, key)
        features = calls.infer(network, variables, as_float(batch.inputs)).features
        squares = jnp.mean(features**2, axis=1, keepdims=True)
        terms = jnp.hstack([features, squares, jnp.ones_like(squares)])
        moments = prototypes.move_toward(
            kept.moments, terms, *batch[1:], momentum=settings.momentum
        )
        return variables, kept._replace(optimizer=optimizer, moments=moments), metrics

    def end_task(state: State, batch: Batch) -> tuple[State, Metrics]:
        kept, (variables, seen) = state.memory, state.model
        variances = kept.moments[:, -2] / kept.moments[:, -1] - jnp.mean(kept.prototypes**2, axis=1)
        spread = jnp.sqrt(losses.masked_mean(jnp.maximum(variances, 0), seen))
        radius = jnp.where(kept.old.any(), kept.radius, spread)
        kept = Kept(adam.init(variables.params), variables, seen, kept.moments, radius)
        return state._replace(memory=kept), {"radius": radius}

    def predict(model: Model, inputs: Array) -> Array:
        logits = calls.infer(network, model.network, as_float(inputs)).head[:, ::turns]
        return jnp.where(model.seen, logits / settings.temperature, -jnp.inf)

    def remove(kept: Kept, label: Array) -> Kept:
        return kept._replace(
            old=kept.old.at[label].set(False), moments=kept.moments.at[label].set(0)
        )

    learner = baseline.learner(network, spec, empty, update, remove)
    return learner._replace(end_task=end_task, predict=predict)
