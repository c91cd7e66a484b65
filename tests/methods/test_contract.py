"""What every method owes the rest of the library, on each kind of input and network."""

import functools
import operator
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import protojax
from protojax import config
from protojax.learner import Batch, Spec
from protojax.methods import METHODS
from protojax.training import placement, programs

MLP = {"model.hidden": 16, "model.features": 8}
RESNET = {"model.name": "resnet", "model.width": 2, "model.features": 8}
FEW_FILTERS = {"method.first_filters": 8, "method.second_filters": 16}
IMAGE, VECTOR = (12, 12, 3), (7,)
CASES = {
    "cope-vectors": (VECTOR, {**MLP, "method.iterations": 2, "method.learning_rate": 0.01}),
    "cope-resnet": (IMAGE, {**RESNET, "method.iterations": 1, "method.learning_rate": 0.001}),
    "ppe-vectors": (VECTOR, {**MLP, "method.warmup_steps": 1}),
    "ppe-resnet": (IMAGE, {**RESNET, "method.warmup_steps": 1, "method.learning_rate": 0.001}),
    "wisp-vectors": (VECTOR, {}),
    "wisp-images": (IMAGE, FEW_FILTERS),
}
ROWS, CLASSES = 60, 5
each_case = pytest.mark.parametrize("case", CASES)
each_method = pytest.mark.parametrize("case", [case for case in CASES if "vectors" in case])


@functools.cache
def build(case):
    """The learner, the same with every function jitted, and its spec."""
    shape, overrides = CASES[case]
    settings = config.load("cope_digits", {"method.name": case.split("-")[0], **overrides})
    spec = Spec(shape, np.uint8, CLASSES, memory_size=20)
    learner = config.check(settings).learner(spec)
    return learner, learner._make(f and jax.jit(f) for f in learner), spec


def batches(spec, real=ROWS, padding_seed=0):
    """Three batches, of classes 0 and 1 and then 2 and 3."""
    rng, noise = np.random.default_rng(0), np.random.default_rng(padding_seed)
    for first in (0, 0, 2):
        shape = (ROWS, *spec.input_shape)
        inputs, labels = rng.integers(0, 256, shape), rng.integers(first, first + 2, ROWS)
        inputs[real:] = noise.integers(0, 256, shape)[real:]
        labels[real:] = noise.integers(0, CLASSES, ROWS)[real:]
        yield Batch(inputs.astype(np.uint8), labels.astype(np.int32), np.arange(ROWS) < real)


def train(learner, key, stream):
    state = learner.init(key)
    for number, batch in enumerate(stream):
        state, _ = learner.step(state, batch)
        if number == 1 and learner.end_task:
            state, _ = learner.end_task(state, batch)
    return state


def arrays(state):
    return jax.tree.map(lambda x: jax.random.key_data(x) if "key" in str(x.dtype) else x, state)


def test_every_method_is_covered():
    assert {case.split("-")[0] for case in CASES} == set(METHODS)


@each_case
def test_state_keeps_its_types_and_step_is_traced_once(case):
    _, learner, spec = build(case)
    before, after = (
        learner.init(jax.random.key(0)),
        train(learner, jax.random.key(0), batches(spec)),
    )
    assert jax.tree.map(jax.typeof, before) == jax.tree.map(jax.typeof, after)
    assert learner.step._cache_size() == 1


@each_case
def test_padded_rows_change_nothing(case):
    _, learner, spec = build(case)
    first, second = (train(learner, jax.random.key(0), batches(spec, 41, seed)) for seed in (1, 2))
    chex.assert_trees_all_equal(arrays(first), arrays(second))


@each_case
def test_a_prediction_depends_on_its_own_row_alone(case):
    _, learner, spec = build(case)
    state = train(learner, jax.random.key(0), batches(spec))
    before = jax.tree.map(np.array, arrays(state))
    model = learner.prepare(state)
    inputs, others = (batch.inputs for batch in list(batches(spec))[:2])
    others[7] = inputs[3]
    scores = learner.predict(model, inputs)
    assert_allclose(learner.predict(model, others)[7], scores[3], atol=1e-4)
    assert np.isfinite(scores[:, :4]).all()
    assert np.isneginf(scores[:, 4]).all()
    chex.assert_trees_all_equal(arrays(state), before)


@each_case
def test_a_seed_is_the_same_alone_and_vmapped(case):
    plain, learner, spec = build(case)
    # The second seed has shorter batches, so that the seeds' branches differ.
    keys, streams = jax.random.split(jax.random.key(0)), [list(batches(spec, n)) for n in (ROWS, 9)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *streams)
    together = train(plain._make(f and jax.jit(jax.vmap(f)) for f in plain), keys, stacked)
    inputs = streams[0][0].inputs
    for seed in range(2):
        own = jax.tree.map(operator.itemgetter(seed), together)
        states = train(learner, keys[seed], streams[seed]), own
        alone, among = (learner.predict(learner.prepare(state), inputs) for state in states)
        assert_allclose(among, alone, atol=0.05)


@each_method
def test_it_learns_the_digits(case, tmp_path):
    method = case.split("-")[0]
    overrides = {"method.name": method, **(FEW_FILTERS if method == "wisp" else {})}
    results = protojax.run(config.load("cope_digits", overrides), tmp_path)
    assert results["final_accuracy"][0] > {"cope": 0.85, "ppe": 0.6, "wisp": 0.9}[method]


@each_case
@pytest.mark.parametrize("seeds", [1, 4])
def test_it_lowers_for_accelerators(case, seeds):
    learner, _, spec = build(case)
    group = placement.Placement(tuple(jax.devices()[:seeds]), width=seeds)

    def everything(key, chunk, steps):
        state, _ = programs.train_chunk(learner.step, learner.init(key), chunk, steps)
        if learner.end_task:
            state, _ = learner.end_task(state, jax.tree.map(lambda x: x[0], chunk))
        model = learner.prepare(learner.settle(state) if learner.settle else state)
        labels = programs.classify_chunk(learner.predict, model, chunk.inputs, steps)
        return learner.embed(model, chunk.inputs[0]), labels

    chunk = jax.tree.map(lambda x: jnp.broadcast_to(x, (seeds, 2, *x.shape)), spec.blank_batch(4))
    mapped = jax.jit(group.map(everything), in_shardings=group.sharding)
    for platform in ("cuda", "tpu"):
        exported = jax.export.export(mapped, platforms=[platform])(
            jax.random.split(jax.random.key(0), seeds), chunk, jnp.ones(seeds, int)
        )
        text = exported.mlir_module()
        assert "lapack" not in text
        if "resnet" in case:
            # Only XLA's own gradient of a strided convolution dilates its input.
            assert re.search(r"stablehlo.convolution.*lhs_dilate = \[2, 2\]", text)
            assert "optimization_barrier" not in text
