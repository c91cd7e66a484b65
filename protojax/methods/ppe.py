"""Progressive Prototype Evolving.

Li et al., "Progressive Prototype Evolving for Dual-Forgetting Mitigation in Non-Exemplar Online
Continual Learning", ACM Multimedia 2024. Prototypes are learned beside the network, and gradient
projection protects earlier stages, so that no sample is stored.
"""

import dataclasses
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

from protojax import augment, gpm, losses, prototypes
from protojax.control import when
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, as_float
from protojax.models import calls
from protojax.models.layers import torch_uniform
from protojax.prototypes import cosines, normalize
from protojax.ranges import Count, Fraction, NonNegative, Positive

_VIEWS = 4
_HEAD = "projection_head"
_MOST_WARMUP_PERCENT = 70  # Of a stage: the most that any of the paper's settings takes.
_FIRST_STAGE_INTERVAL = 4  # Steps between passes of the averaged network while no loss needs it.


@dataclasses.dataclass(frozen=True)
class Settings:
    learning_rate: Positive = 0.02
    prototype_learning_rate: Positive = 60.0
    prototype_rate_halvings: tuple[Count, ...] = ()
    prototype_momentum: Fraction | None = None
    random_prototypes: bool = False
    temperature: Positive = 0.09
    warmup_steps: Count = 300
    contrastive_weight: NonNegative = 0.2
    projection_head: bool = True
    prototype_ce_weight: NonNegative = 0.5
    similarity_weight: NonNegative = 10.0
    average_momentum: Fraction = 0.99
    statistics_momentum: Fraction = 0.98
    fixed_threshold: Fraction | None = None
    first_threshold: Fraction = 0.8
    threshold_intercept: NonNegative = 2.65
    threshold_slope: NonNegative = 2.0
    max_threshold: Fraction = 0.9
    head_threshold: Fraction = 0.965
    pixel_mean: tuple[Fraction, Fraction, Fraction] = (0.4914, 0.4824, 0.4467)
    pixel_deviation: tuple[Positive, Positive, Positive] = (0.2471, 0.2435, 0.2616)


class Weights(NamedTuple):
    network: Tree
    head: Array | None  # [features, features]
    classifier: Array  # [classes, features]
    prototypes: Array  # [classes, features]


class Stage(NamedTuple):
    classes: Array  # [classes]: seen since the last stage ended.
    previous: Array  # [classes]: those of the stage before.
    first: Array
    step: Array
    warmup: Array


class State(NamedTuple):
    weights: Weights
    average: Weights
    statistics: Tree  # Running statistics of the averaged network.
    bases: dict[calls.LayerName, gpm.Basis]
    seen: Array
    stage: Stage
    key: Array
    step: Array


class Model(NamedTuple):
    network: calls.Variables
    prototypes: Array
    seen: Array


def standardize(settings: Settings, inputs: Array) -> Array:
    x = as_float(inputs)
    if x.ndim != 4:
        return x
    moments = jnp.array([settings.pixel_mean, settings.pixel_deviation], x.dtype)
    mean, deviation = moments if x.shape[-1] == 3 else moments.mean(axis=1)
    return (x - mean) / deviation


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner[State, Model]:
    def init(key: Array) -> State:
        network_key, head_key, classifier_key, prototype_key, key = jax.random.split(key, 5)
        params, statistics = calls.init(network, network_key, spec)
        width = calls.feature_width(network, spec)
        uniform, per_class = torch_uniform(width), (spec.num_classes, width)
        weights = Weights(
            network=params,
            head=uniform(head_key, (width, width)) if settings.projection_head else None,
            classifier=uniform(classifier_key, per_class),
            prototypes=jax.random.normal(prototype_key, per_class, jnp.float32),
        )
        views = make_views(key, spec.blank_batch(1))
        layers = jax.eval_shape(lambda: layer_inputs(weights, views))
        bases = {name: gpm.empty_basis(x.shape[1]) for name, x in layers.items()}
        none, zero = jnp.zeros(spec.num_classes, bool), jnp.zeros((), jnp.int32)
        stage = Stage(none, none, jnp.ones((), bool), zero, zero + settings.warmup_steps)
        return State(weights, weights, statistics, bases, none, stage, key, zero)

    def step(state: State, batch: Batch) -> tuple[State, Metrics]:
        views = make_views(jax.random.fold_in(state.key, state.step), batch)
        arrived = prototypes.present(batch.labels, batch.mask, spec.num_classes)
        new = arrived & ~state.seen
        stage = state.stage._replace(classes=state.stage.classes | arrived)
        state = state._replace(seen=state.seen | arrived, stage=stage)

        targets, statistics = run_average(state, views, needed=new.any())
        if not settings.random_prototypes:
            state = start_prototypes(state, new, targets, views)
        gradients, (features, metrics) = jax.grad(loss, has_aux=True)(
            state.weights, state, views, targets
        )
        weights = descend(state, constrain(state, gradients), features, views)
        return state._replace(
            weights=weights,
            average=optax.incremental_update(weights, state.average, 1 - settings.average_momentum),
            statistics=statistics,
            stage=stage._replace(step=stage.step + 1),
            step=state.step + 1,
        ), metrics

    def end_task(state: State, batch: Batch) -> tuple[State, Metrics]:
        views = make_views(jax.random.fold_in(state.key, state.step - 1), batch)
        threshold, stage = choose_threshold(state), state.stage
        bases = {
            name: gpm.update_basis(
                state.bases[name], x, settings.head_threshold if name == _HEAD else threshold
            )
            for name, x in layer_inputs(state.weights, views).items()
        }
        # A stage's length is not known in advance, so the last one stands in for it.
        warmup = jnp.minimum(settings.warmup_steps, stage.step * _MOST_WARMUP_PERCENT // 100)
        stage = Stage(
            classes=jnp.zeros_like(stage.classes),
            previous=stage.classes,
            first=jnp.zeros_like(stage.first),
            step=jnp.zeros_like(stage.step),
            warmup=warmup,
        )
        rank = jnp.array([basis.rank for basis in bases.values()]).sum()
        return state._replace(bases=bases, stage=stage), {"threshold": threshold, "rank": rank}

    def make_views(key: Array, batch: Batch) -> Batch:
        """An augmentation, its mirror image, and two more augmentations."""
        keys = jax.random.split(key, _VIEWS - 1)
        plain = standardize(settings, batch.inputs)
        first, *others = jax.vmap(augment.view, (0, None))(keys, plain)
        inputs = jnp.concatenate([first, augment.mirror(first), *others])
        return Batch(inputs, jnp.tile(batch.labels, _VIEWS), jnp.tile(batch.mask, _VIEWS))

    def run_average(state: State, views: Batch, needed: Array) -> tuple[Array, Tree]:
        """The averaged network's features, and its updated running statistics."""
        interval = jnp.where(state.stage.first, _FIRST_STAGE_INTERVAL, 1)
        kept = jnp.where(state.step > 0, settings.statistics_momentum**interval, 0)

        def run(old: tuple[Array, Tree]) -> tuple[Array, Tree]:
            features, fresh = calls.train(network, state.average.network, views.inputs, views.mask)
            return features, optax.incremental_update(fresh, old[1], 1 - kept)

        unused = jnp.zeros((len(views.labels), state.weights.prototypes.shape[1]), jnp.float32)
        return when(needed | (state.step % interval == 0), run, (unused, state.statistics))

    def start_prototypes(state: State, new: Array, features: Array, views: Batch) -> State:
        """Points new prototypes at their first features."""
        means = prototypes.class_means(features, views.labels, views.mask, spec.num_classes)
        # The prototypes' learning rate suits the length of a N(0, 1) draw.
        length = math.sqrt(means.shape[1]) if settings.prototype_momentum is None else 1
        starts = normalize(means) * length
        usable = new[:, None] & jnp.any(means != 0, axis=1, keepdims=True)
        weights, average = (
            each._replace(prototypes=jnp.where(usable, starts, each.prototypes))
            for each in (state.weights, state.average)
        )
        return state._replace(weights=weights, average=average)

    def loss(
        weights: Weights, state: State, views: Batch, targets: Array
    ) -> tuple[Array, tuple[Array, Metrics]]:
        inputs, labels, mask = views
        classes, warm = state.stage.classes, state.stage.step >= state.stage.warmup
        features, _ = calls.train(network, weights.network, inputs, mask)

        def classify(x: Array, labels: Array, mask: Array) -> Array:
            logits = cosines(x, weights.classifier) / settings.temperature
            return losses.cross_entropy(logits, labels, classes, mask=mask)

        pairs = slice(2 * len(labels) // _VIEWS)
        projected = features[pairs] if weights.head is None else features[pairs] @ weights.head
        contrastive = losses.supcon_loss(
            projected, labels[pairs], temperature=settings.temperature, mask=mask[pairs]
        )
        fixed_prototypes = state.weights.prototypes
        prototype_ce = classify(fixed_prototypes, jnp.arange(spec.num_classes), classes)
        similarity = losses.ppe_similarity_loss(
            features, targets, fixed_prototypes, state.seen & ~classes, mask=mask
        )
        terms = {
            "cross_entropy": classify(features, labels, mask),
            "contrastive": warm * settings.contrastive_weight * contrastive,
            "prototype": losses.ppe_prototype_loss(features, labels, weights.prototypes, mask=mask),
            "prototype_ce": warm * settings.prototype_ce_weight * prototype_ce,
            "similarity": settings.similarity_weight * similarity,
        }
        total = jnp.array(list(terms.values())).sum()
        return total, (features, {"loss": total, **terms})

    def constrain(state: State, gradients: Weights) -> Weights:
        """After the first stage, projects the kernels' gradients and freezes the other layers."""

        def one(path: tuple, gradient: Array) -> Array:
            if path[-1] == "kernel" and (name := "/".join(path[:-1])) in state.bases:
                matrix = gradient.reshape(-1, gradient.shape[-1])
                return gpm.project(state.bases[name], matrix).reshape(gradient.shape)
            return jnp.where(state.stage.first, gradient, 0)

        return gradients._replace(
            network=traverse_util.path_aware_map(one, gradients.network),
            head=None if gradients.head is None else one((_HEAD, "kernel"), gradients.head),
        )

    def descend(state: State, gradients: Weights, features: Array, views: Batch) -> Weights:
        old = state.weights.prototypes
        if (momentum := settings.prototype_momentum) is None:
            halvings = sum(state.stage.step > after for after in settings.prototype_rate_halvings)
            new = old - settings.prototype_learning_rate * 0.5**halvings * gradients.prototypes
        else:
            new = prototypes.move_toward(
                normalize(old), normalize(features), views.labels, views.mask, momentum=momentum
            )
        weights = optax.tree.add_scale(state.weights, -settings.learning_rate, gradients)
        return weights._replace(prototypes=new)

    def choose_threshold(state: State) -> Array:
        """The less this stage's prototypes resemble the last one's, the more is protected."""
        if settings.fixed_threshold is not None:
            return jnp.asarray(settings.fixed_threshold)
        stage, vectors = state.stage, state.weights.prototypes
        now, before = (
            losses.masked_mean(normalize(vectors), classes[:, None], axis=0)
            for classes in (stage.classes, stage.previous)
        )
        adaptive = settings.threshold_intercept - settings.threshold_slope * jnp.sum(now * before)
        adaptive = jnp.minimum(adaptive, settings.max_threshold)
        return jnp.where(stage.first, settings.first_threshold, adaptive)

    def layer_inputs(weights: Weights, views: Batch) -> dict[calls.LayerName, Array]:
        """What each projected layer receives from the first view of each image."""
        rows = len(views.labels) // _VIEWS
        features, layers = calls.trace_layers(
            network, weights.network, views.inputs, views.mask, rows
        )
        if weights.head is not None:
            layers[_HEAD] = jnp.where(views.mask[:rows, None], features[:rows], 0)
        return layers

    def prepare(state: State) -> Model:
        variables = calls.Variables(state.average.network, state.statistics)
        return Model(variables, state.average.prototypes, state.seen)

    def embed(model: Model, inputs: Array) -> Array:
        return normalize(calls.infer(network, model.network, standardize(settings, inputs)))

    def predict(model: Model, inputs: Array) -> Array:
        scores = cosines(embed(model, inputs), model.prototypes) / settings.temperature
        return jnp.where(model.seen, scores, -jnp.inf)

    def forget(state: State, label: Array) -> State:
        fresh = jax.random.normal(state.key, state.weights.prototypes.shape[1:], jnp.float32)
        weights, average = (
            each._replace(prototypes=each.prototypes.at[label].set(fresh))
            for each in (state.weights, state.average)
        )
        seen, classes, previous = (
            each.at[label].set(False) for each in (state.seen, *state.stage[:2])
        )
        stage = state.stage._replace(classes=classes, previous=previous)
        return state._replace(weights=weights, average=average, seen=seen, stage=stage)

    learner = Learner(init, step, end_task, prepare, embed, predict, forget=forget)
    return learner._replace(prototypes=lambda state: normalize(state.average.prototypes))
