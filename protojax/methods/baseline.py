"""What the methods with a classifier head share: their state, their SGD step and replay."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax import losses, memory, prototypes
from protojax.errors import UserError
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, as_float
from protojax.models import calls, heads
from protojax.models.calls import Variables
from protojax.ranges import Positive, PositiveCount, RowCount

_INFERENCE_ROWS = 50


@dataclasses.dataclass(frozen=True)
class Settings:
    learning_rate: Positive = 0.05
    iterations: PositiveCount = 1


@dataclasses.dataclass(frozen=True)
class ReplaySettings(Settings):
    replay_rows: RowCount = 10


class Model(NamedTuple):
    network: Variables
    seen: Array  # [classes]


class State(NamedTuple):
    model: Model
    memory: Tree  # Whatever else the method keeps.
    key: Array
    step: Array


class Forward:
    """Calls the network in training mode, and notes each batch's statistics."""

    def __init__(self, network: nn.Module, params: Tree) -> None:
        self.params, self._network = params, network
        self._statistics: list[Tree] = []
        self._rows: list[Array] = []

    def __call__(self, batch: Batch) -> heads.Outputs:
        inputs = as_float(batch.inputs)
        outputs, statistics = calls.train(self._network, self.params, inputs, batch.mask)
        self._statistics.append(statistics)
        self._rows.append(batch.mask.sum(dtype=inputs.dtype))
        return outputs

    def cross_entropy(self, batch: Batch, classes: Array | bool = True) -> Array:
        return losses.cross_entropy(self(batch).head, batch.labels, classes, mask=batch.mask)

    def statistics(self) -> Tree:
        """Averaged over the real rows of all calls."""
        rows = jnp.stack(self._rows)
        return jax.tree.map(lambda *each: jnp.average(jnp.stack(each), 0, rows), *self._statistics)


type Loss = Callable[[Forward], Array]


def classifier(network: nn.Module, spec: Spec) -> heads.Headed:
    return heads.replace_last_layer(network, heads.Linear(spec.num_classes))


def gradient(network: nn.Module, params: Tree, loss: Loss) -> tuple[Array, Tree, Tree]:
    """The loss, its gradients, and the statistics of the batches that it ran."""

    def objective(params: Tree) -> tuple[Array, Tree]:
        forward = Forward(network, params)
        return loss(forward), forward.statistics()

    (value, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    return value, gradients, statistics


def sgd(
    network: nn.Module, variables: Variables, rate: float, loss: Loss
) -> tuple[Variables, Array]:
    value, gradients, statistics = gradient(network, variables.params, loss)
    return calls.descend(variables, gradients, statistics, rate), value


def repeat(
    times: int, iterate: Callable[[Tree, Array], tuple[Tree, Array]], start: Tree, key: Array
) -> tuple[Tree, Metrics]:
    """Runs `iterate(value, key) -> (value, loss)`, with a new key each time."""
    end, each = lax.scan(iterate, start, jax.random.split(key, times))
    return end, {"loss": each.mean()}


def infer_many(network: nn.Module, variables: Variables, inputs: Array) -> heads.Outputs:
    """`calls.infer` for a whole memory, a few rows at a time."""
    rows = min(_INFERENCE_ROWS, len(inputs))
    blocks = jnp.resize(inputs, (-(-len(inputs) // rows), rows, *inputs.shape[1:]))
    outputs = lax.map(lambda block: calls.infer(network, variables, as_float(block)), blocks)
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[: len(inputs)], outputs)


def require_memory(spec: Spec, least: int = 1) -> None:
    if spec.memory_size < least:
        raise UserError(f"This method keeps exemplars. Set memory_size to {least} or more.")


def learner(
    network: heads.Headed,
    spec: Spec,
    empty: Callable[[Variables], Tree],
    update: Callable[[Model, Tree, Batch, Array], tuple[Variables, Tree, Metrics]],
    remove: Callable[[Tree, Array], Tree] = memory.remove,
) -> Learner[State, Model]:
    """A task-free learner that predicts by the network's head.

    Args:
        network: With one output a class.
        spec: Its inputs.
        empty: Makes the method's memory.
        update: Maps (model, memory, batch, key) to new variables, a new memory and metrics.
        remove: Erases a class from the memory.
    """

    def init(key: Array) -> State:
        network_key, key = jax.random.split(key)
        model = Model(calls.init(network, network_key, spec), jnp.zeros(spec.num_classes, bool))
        return State(model, empty(model.network), key, jnp.zeros((), jnp.int32))

    def step(state: State, batch: Batch) -> tuple[State, Metrics]:
        seen = state.model.seen | prototypes.present(batch.labels, batch.mask, spec.num_classes)
        key = jax.random.fold_in(state.key, state.step)
        variables, kept, metrics = update(state.model._replace(seen=seen), state.memory, batch, key)
        return State(Model(variables, seen), kept, state.key, state.step + 1), metrics

    def embed(model: Model, inputs: Array) -> Array:
        return calls.infer(network, model.network, as_float(inputs)).features

    def predict(model: Model, inputs: Array) -> Array:
        logits = calls.infer(network, model.network, as_float(inputs)).head
        return jnp.where(model.seen, logits, -jnp.inf)

    def forget(state: State, label: Array) -> State:
        model = state.model._replace(seen=state.model.seen.at[label].set(False))
        return state._replace(model=model, memory=remove(state.memory, label))

    return Learner(init, step, None, lambda state: state.model, embed, predict, forget=forget)


def replay_learner(
    settings: Settings,
    network: heads.Headed,
    spec: Spec,
    make_loss: Callable[[Model, memory.Memory, Batch, Array], Loss],
    *,
    balanced: bool = False,
) -> Learner[State, Model]:
    """Takes SGD steps on `make_loss(model, memory, batch, key)`, then stores in a reservoir."""

    def update(
        model: Model, exemplars: memory.Memory, batch: Batch, key: Array
    ) -> tuple[Variables, memory.Memory, Metrics]:
        def iterate(variables: Variables, key: Array) -> tuple[Variables, Array]:
            loss = make_loss(model._replace(network=variables), exemplars, batch, key)
            return sgd(network, variables, settings.learning_rate, loss)

        learn_key, store_key = jax.random.split(key)
        variables, metrics = repeat(settings.iterations, iterate, model.network, learn_key)
        return variables, memory.offer(exemplars, batch, store_key), metrics

    return learner(network, spec, lambda _: memory.empty(spec, balanced=balanced), update)
