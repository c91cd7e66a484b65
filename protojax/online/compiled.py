"""One learner's functions, compiled for a few fixed shapes and called with any number of rows."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from protojax import limits
from protojax.config import Checked
from protojax.errors import UserError
from protojax.learner import Batch, Metrics, Spec, Tree
from protojax.training.programs import COMPILER_OPTIONS, train_chunk

_CHUNK_BYTES = 2**18  # Small, because a call with one row fills a whole chunk too.
_MOST_CHUNK_STEPS = 100
_BLOCK_ROWS = (1, 8, 64)
_LARGE_STATE_BYTES = 200e6

_jit = functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)


class Compiled:
    def __init__(self, config: Checked, spec: Spec) -> None:
        self.learner = learner = config.learner(spec)
        self.batch_size = config.data.batch_size
        batch_bytes = self.batch_size * math.prod(spec.input_shape) * np.dtype(spec.dtype).itemsize
        self._steps = min(math.ceil(_CHUNK_BYTES / batch_bytes), _MOST_CHUNK_STEPS)
        self.chunk_rows = self._steps * self.batch_size

        def novelty(predictor: Tree, inputs: Array) -> Array:
            return -learner.predict(predictor, inputs).max(axis=1)

        def grow(seed: Array, state: Tree) -> Tree:
            def embed(new: Array, old: Array) -> Array:
                return old if old.shape == new.shape else new.at[*map(slice, old.shape)].set(old)

            return jax.tree.map(embed, learner.init(jax.random.key(seed)), state)

        def forget(state: Tree, slot: Array) -> Tree:
            """Also resets the slot's weights, which the next class would otherwise inherit."""

            def reset(old: Array, new: Array, wider: jax.ShapeDtypeStruct) -> Array:
                for axis, each in enumerate(np.subtract(wider.shape, old.shape)):
                    if each and jnp.issubdtype(old.dtype, jnp.floating):
                        owners = lax.broadcasted_iota(jnp.int32, old.shape, axis) // each
                        old = jnp.where(owners == slot, new, old)
                return old

            assert learner.forget
            key = jax.random.key(config.run.seeds[0])
            one_more = config.learner(spec._replace(num_classes=spec.num_classes + 1))
            shapes = jax.eval_shape(one_more.init, key)
            return jax.tree.map(reset, learner.forget(state, slot), learner.init(key), shapes)

        self.init = _jit(lambda seed: learner.init(jax.random.key(seed)))
        self.grow = _jit(grow)  # Copies in a state that has room for fewer classes.
        self.prepare = _jit(learner.prepare)
        self.refresh: Any = learner.refresh and _jit(learner.refresh, donate_argnums=1)
        self.forget: Any = learner.forget and _jit(forget)
        self._end_task: Any = learner.end_task and _jit(learner.end_task)
        self._train = _jit(functools.partial(train_chunk, learner.step), donate_argnums=0)
        self._metrics = _jit(lambda state, batch: learner.step(state, batch)[1])
        self._of_rows = {
            "embed": _jit(learner.embed),
            "predict": _jit(learner.predict),
            "novelty": _jit(learner.novelty or novelty),
        }
        self._check_memory()

    def train(self, state: Tree, inputs: np.ndarray, labels: np.ndarray) -> Tree:
        """Consumes `state`, and returns its successor."""
        rows, last = self.chunk_rows, slice(-self.batch_size, None)
        for start in range(0, len(labels), rows):
            some = inputs[start : start + rows], labels[start : start + rows]
            chunk = Batch(*(x.reshape(self._steps, -1, *x.shape[1:]) for x in _batch(*some, rows)))
            state, metrics = self._train(state, chunk, math.ceil(len(some[1]) / self.batch_size))
            _check_finite(metrics)
        if metrics:  # A loss is that of the weights before its step.
            _check_finite(self._metrics(state, _batch(inputs[last], labels[last], self.batch_size)))
        return state

    def end_task(self, state: Tree, inputs: np.ndarray, labels: np.ndarray) -> Tree:
        return self._end_task(state, _batch(inputs, labels, self.batch_size))[0]

    def apply(self, function: str, predictor: Tree, inputs: np.ndarray) -> np.ndarray:
        """Calls `embed`, `predict` or `novelty`."""
        results = []
        for start in range(0, len(inputs), _BLOCK_ROWS[-1]):
            block = inputs[start : start + _BLOCK_ROWS[-1]]
            rows = next(size for size in _BLOCK_ROWS if size >= len(block))
            results.append(self._of_rows[function](predictor, _padded(block, rows)))
        result = np.concatenate([np.asarray(each) for each in results])[: len(inputs)]
        if not (result < np.inf).all():
            raise UserError("The model overflows on these inputs. Scale them as when it learned.")
        return result

    def _check_memory(self) -> None:
        device = jax.local_devices()[0]
        if limits.check_state(self.learner, device) > _LARGE_STATE_BYTES:
            program = self.prepare.lower(self.init.eval_shape(0)).compile()
            if (needed := limits.peak_bytes(program)) > (free := limits.free_bytes(device)):
                raise limits.refusal(needed, free)


# Estimators with equal settings, as in a cross-validation, share their compilations.
compiled = functools.lru_cache(maxsize=16)(Compiled)

copy = jax.jit(functools.partial(jax.tree.map, jnp.copy))


def _check_finite(metrics: Metrics) -> None:
    if not all(np.isfinite(np.asarray(each)).all() for each in metrics.values()):
        raise UserError(
            "Learning diverged, so this call was undone. Scale the inputs to about 1, "
            "or lower method.learning_rate."
        )


def _batch(inputs: np.ndarray, labels: np.ndarray, rows: int) -> Any:
    return Batch(_padded(inputs, rows), _padded(labels, rows), np.arange(rows) < len(labels))  # type: ignore[arg-type]


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    """Always a copy: JAX may read it after the caller has reused its own."""
    result = np.zeros((rows, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result
