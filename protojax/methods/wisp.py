"""Whitened streaming prototypes.

Features hold still, so prototypes never go stale: patch filters are fitted to the first images of
the stream and then frozen. Classes are compared by their mean features under a shared covariance.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax import augment, discriminant, patches, sharding
from protojax.control import when
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, Waiting, as_float
from protojax.ranges import NonNegative, PositiveCount

_BLOCK = 100  # Samples per update of the covariance. The first block also fits the filters.


@dataclasses.dataclass(frozen=True)
class Settings:
    first_filters: PositiveCount = 128
    second_filters: PositiveCount = 1200
    mirror: bool = True
    shrinkage: NonNegative = 0.1


class State(NamedTuple):
    layers: Tree  # Of patch filters; None for vectors.
    moments: discriminant.Moments
    waiting: Waiting
    key: Array


class Model(NamedTuple):
    layers: Tree
    discriminant: discriminant.Discriminant
    inverse: discriminant.Inverse | None = None


def make(settings: Settings, network: None, spec: Spec) -> Learner[State, Model]:
    on_images = len(spec.input_shape) == 3

    def init(key: Array) -> State:
        layers = jax.eval_shape(fit_layers, key, nothing_waiting())
        width = jax.eval_shape(encode, layers, spec.blank_inputs(1)).shape[1]
        layers = jax.tree.map(jnp.zeros_like, layers)
        return State(layers, discriminant.empty(spec.num_classes, width), nothing_waiting(), key)

    def step(state: State, batch: Batch) -> tuple[State, Metrics]:
        places = state.waiting.mask.sum() + jnp.cumsum(batch.mask) - 1

        def enqueue(state: State, block: Array | int) -> State:
            rows = jnp.where(batch.mask & (places // _BLOCK == block), places % _BLOCK, _BLOCK)
            waiting = jax.tree.map(
                lambda w, x: w.at[rows].set(x, mode="drop"), state.waiting, Waiting(*batch)
            )
            return state._replace(waiting=waiting)

        full_blocks = (places[-1] + 1) // _BLOCK
        state = lax.fori_loop(
            0, full_blocks, lambda i, state: enqueue(learn(state), i + 1), enqueue(state, 0)
        )
        return state, {}

    def learn(state: State) -> State:
        """Learns from what waits, and erases it."""
        waiting = state.waiting
        # A seed that only pads a group never learns, and must not make the group fit again.
        first = ~state.moments.counts.any() & waiting.mask.any()
        layers = when(first, lambda _: fit_layers(state.key, waiting), state.layers)
        features = encode(layers, waiting.inputs)
        moments = discriminant.update(state.moments, features, waiting.labels, waiting.mask)
        return State(layers, moments, nothing_waiting(), state.key)

    def settle(state: State) -> State:
        return when(state.waiting.mask.any(), learn, state)

    def nothing_waiting() -> Waiting:
        return Waiting(*map(jnp.zeros_like, spec.blank_batch(_BLOCK)))

    def views(images: Array) -> Array:
        images = as_float(images)
        return jnp.concatenate([images, augment.mirror(images)]) if settings.mirror else images

    def fit_layers(key: Array, block: Waiting) -> Tree:
        if not on_images:
            return None
        images, counts = views(block.inputs), (settings.first_filters, settings.second_filters)
        return patches.fit(key, images, jnp.resize(block.mask, images.shape[:1]), counts)

    def encode(layers: Tree, inputs: Array) -> Array:
        if not on_images:
            return as_float(inputs)

        def each(layers: Tree, images: Array) -> Array:
            def one(image: Array) -> Array:
                encoded = [patches.encode(layers, view) for view in views(image[None])]
                return jnp.stack(encoded).mean(axis=0)

            # One image at a time stays in a CPU's cache; an accelerator needs them all at once.
            return lax.platform_dependent(
                images, cpu=lambda x: lax.map(one, x), default=jax.vmap(one)
            )

        return sharding.map_rows(each, layers, inputs)

    def prepare(state: State) -> Model:
        state = settle(state)
        return Model(state.layers, discriminant.solve(state.moments, settings.shrinkage))

    def refresh(state: State, model: Model) -> Model:
        """Adds the rows that `model` lacks to its inverse, or else inverts anew."""

        def anew() -> tuple[Tree, discriminant.Inverse]:
            settled = settle(state)
            return settled.layers, discriminant.invert(settled.moments, settings.shrinkage)

        def add(row: Array, inverse: discriminant.Inverse) -> discriminant.Inverse:
            features = encode(state.layers, state.waiting.inputs[row][None])[0]
            return discriminant.update_inverse(inverse, features, state.waiting.labels[row])

        if model.inverse is None:
            layers, inverse = anew()
        else:
            learned = state.moments.counts.sum()
            start = model.inverse.moments.counts.sum() - learned
            # Until the first block is learned, every new image changes the filters.
            usable = (start >= 0) & ((learned > 0) | (not on_images))
            stop = jnp.where(usable, state.waiting.mask.sum(), start)
            inverse = lax.fori_loop(start, stop, add, model.inverse)
            stale = ~usable | discriminant.has_drifted(inverse, settings.shrinkage)
            layers, inverse = when(stale, lambda _: anew(), (state.layers, inverse))
        return Model(layers, *discriminant.solve_by_inverse(inverse, settings.shrinkage))

    def embed(model: Model, inputs: Array) -> Array:
        return encode(model.layers, inputs)

    def predict(model: Model, inputs: Array) -> Array:
        return discriminant.scores(model.discriminant, embed(model, inputs))

    def novelty(model: Model, inputs: Array) -> Array:
        assert model.inverse is not None, "The predictor must come from `refresh`."
        return discriminant.novelty(model.inverse, embed(model, inputs))

    def forget(state: State, label: Array) -> State:
        state = settle(state)
        return state._replace(moments=discriminant.remove(state.moments, label))

    def means(state: State) -> Array:
        moments = settle(state).moments
        return moments.origin + moments.means

    return Learner(
        init, step, None, prepare, embed, predict, settle, forget, refresh, novelty, means
    )
