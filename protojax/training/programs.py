"""A learner compiled for a group of seeds: a few programs, however long the stream."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.stages import Compiled

from protojax import limits, sharding
from protojax.control import max_over_seeds
from protojax.learner import Batch, Learner, Metrics, Spec, Tree, tree_bytes
from protojax.training.placement import Placement

_CHUNK_BYTES = 4 * 2**20
_TEST_ROWS = 50
_TEST_STEPS = 20

# Other platforms ignore these.
COMPILER_OPTIONS: dict[str, Any] = {
    # Without it, a step that reads and then writes the replay memory copies all of it.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # Keeps temporaries in the cache, which gains more than running operations side by side.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


class Shapes(NamedTuple):
    """The (steps, rows) of a chunk of the stream, and of a chunk of test data."""

    train: tuple[int, int]
    test: tuple[int, int]


class Programs(NamedTuple):
    """Every argument and result has a leading axis of seeds."""

    init: Compiled  # (seed) -> state
    train: Compiled  # (state, chunk, steps) -> (state, metrics per step)
    end_task: Compiled | None  # (state, batch) -> (state, metrics)
    prepare: Compiled  # (state) -> predictor
    classify: Compiled  # (predictor, chunk of inputs, steps) -> (labels, probabilities)
    placement: Placement
    shapes: Shapes


def train_chunk(
    step: Callable[[Tree, Batch], tuple[Tree, Metrics]], state: Tree, chunk: Batch, steps: Array
) -> tuple[Tree, Metrics]:
    """Runs the first `steps` batches of a chunk. Unlike a `scan`, one program serves any count."""

    def batch(i: Array | int) -> Batch:
        return jax.tree.map(lambda x: x[i], chunk)

    def body(i: Array, carry: tuple[Tree, Metrics]) -> tuple[Tree, Metrics]:
        state, metrics = step(carry[0], batch(i))
        return state, jax.tree.map(lambda log, value: log.at[i].set(value), carry[1], metrics)

    step = jax.jit(step)  # Traced once, for its shapes and for the loop.
    _, shapes = jax.eval_shape(step, state, batch(0))
    logs = jax.tree.map(lambda value: jnp.zeros(len(chunk.labels), value.dtype), shapes)
    return lax.fori_loop(0, steps, body, (state, logs))


def classify_chunk(
    predict: Callable[[Tree, Array], Array], predictor: Tree, chunk: Array, steps: Array
) -> tuple[Array, Array]:
    """The best class and its probability, for each row of the first `steps` batches of a chunk."""

    def body(i: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        scores = sharding.map_rows(predict, predictor, chunk[i])
        labels, probabilities = scores.argmax(axis=1), jax.nn.softmax(scores).max(axis=1)
        return best[0].at[i].set(labels), best[1].at[i].set(probabilities)

    blank = jnp.zeros(chunk.shape[:2], int), jnp.zeros(chunk.shape[:2])
    return lax.fori_loop(0, max_over_seeds(steps), body, blank)


def build(
    learner: Learner, spec: Spec, chunk: tuple[int, int], placement: Placement, *, lockstep: bool
) -> Programs:
    """Compiles for `placement`, or for fewer seeds at a time if they would not fit in memory.

    Args:
        learner: The method.
        spec: Its inputs.
        chunk: The most steps in a chunk, and the rows in a step.
        placement: The widest group to try.
        lockstep: Whether all seeds have tasks of the same lengths. If not, vmapped seeds pay for a
            select over the whole state at every step.
    """
    limits.check_state(learner, placement.devices[0])
    while True:
        try:
            programs = _compile(learner, spec, chunk, placement, lockstep)
        except jax.errors.JaxRuntimeError as error:
            # An accelerator's compiler may itself refuse a program that will not fit.
            if "RESOURCE_EXHAUSTED" not in str(error) or not (half := placement.narrowed(2, 1)):
                raise
            placement = half
            continue
        needed, free = _peak_bytes(programs), placement.free_bytes()
        if needed <= free:
            return programs
        if (narrower := placement.narrowed(needed, free)) is None:
            raise limits.refusal(needed, free)
        placement = narrower


def _compile(
    learner: Learner, spec: Spec, chunk: tuple[int, int], placement: Placement, lockstep: bool
) -> Programs:
    def fitting(steps: int, rows: int) -> tuple[int, int]:
        size = tree_bytes(jax.eval_shape(lambda: spec.blank_inputs(rows)))
        return min(steps, math.ceil(_CHUNK_BYTES / size)), rows

    def array(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((placement.width, *shape), dtype, sharding=placement.sharding)

    def batches(*shape: int) -> Any:
        inputs = array((*shape, *spec.input_shape), spec.dtype)
        return Batch(inputs, array(shape, jnp.int32), array(shape, bool))  # type: ignore[arg-type]

    def train(state: Tree, chunk: Batch, steps: Array) -> tuple[Tree, Metrics]:
        return train_chunk(learner.step, state, chunk, max_over_seeds(steps) if lockstep else steps)

    def classify(predictor: Tree, chunk: Array, steps: Array) -> tuple[Array, Array]:
        return classify_chunk(learner.predict, predictor, chunk, steps)

    shapes = Shapes(fitting(*chunk), fitting(_TEST_STEPS, _TEST_ROWS))
    number = array((), jnp.int32)

    # XLA compiles one program in the background while Python traces the next.
    with ThreadPoolExecutor() as pool:

        def start(function: Any, *args: Tree, donate: bool = False) -> tuple[Future, Tree]:
            lowered = jax.jit(
                placement.map(function),
                in_shardings=placement.sharding,
                out_shardings=placement.sharding,
                donate_argnums=(0,) if donate else (),
            ).lower(*args)
            results = jax.tree.map(lambda x: array(x.shape[1:], x.dtype), lowered.out_info)
            return pool.submit(lowered.compile, COMPILER_OPTIONS), results

        init, state = start(lambda seed: learner.init(jax.random.key(seed)), number)
        training, _ = start(train, state, batches(*shapes.train), number, donate=True)
        ending = None
        if learner.end_task is not None:
            ending, _ = start(learner.end_task, state, batches(chunk[1]), donate=True)
        prepare, predictor = start(learner.prepare, state)
        classifying, _ = start(classify, predictor, batches(*shapes.test).inputs, number)

    return Programs(
        init=init.result(),
        train=training.result(),
        end_task=ending.result() if ending else None,
        prepare=prepare.result(),
        classify=classifying.result(),
        placement=placement,
        shapes=shapes,
    )


def _peak_bytes(programs: Programs) -> int:
    """The most that one device holds at once."""
    state = programs.init.memory_analysis().output_size_in_bytes  # type: ignore[union-attr]
    updates = [programs.init, programs.train, programs.end_task]
    return max(
        *(limits.peak_bytes(program) for program in updates if program),
        *(state + limits.peak_bytes(program) for program in (programs.prepare, programs.classify)),
    )
