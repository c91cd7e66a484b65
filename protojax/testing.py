"""The contract test: what every learner owes the rest of the library."""

import operator
from collections.abc import Iterator

import chex
import jax
import jax.numpy as jnp
import numpy as np

from protojax import storage
from protojax.learner import Batch, Learner, Spec, Tree

_CLASSES_USED = 4


def check_learner(learner: Learner, spec: Spec, *, rows: int = 10, tolerance: float = 0.05) -> None:
    """Raises `AssertionError` if the learner breaks a rule of the contract.

    Args:
        learner: Made for `spec`. Keep its network small and its learning rate low.
        spec: With five classes or more.
        rows: In a batch.
        tolerance: How far scores may differ between a seed alone and under `vmap`.
    """
    assert spec.num_classes > _CLASSES_USED, "The spec needs five classes or more."
    jitted = learner.map(jax.jit)
    keys = jax.random.split(jax.random.key(0))
    full, short = list(_stream(spec, rows, rows)), list(_stream(spec, rows, rows // 2 + 1))
    state = _train(jitted, keys[0], full)

    before, after = (jax.tree.map(jax.typeof, each) for each in (jitted.init(keys[0]), state))
    assert before == after, "The state's shapes and types must not change, or `step` traces again."

    other_padding = _stream(spec, rows, rows // 2 + 1, padding_seed=1)
    padded = [_train(jitted, keys[1], stream) for stream in (short, list(other_padding))]
    chex.assert_trees_all_equal(
        *map(storage.to_arrays, padded), custom_message="Padded rows must change nothing."
    )

    inputs, others = full[0].inputs, jnp.array(full[1].inputs)
    others = others.at[-1].set(inputs[0])
    predictor = jitted.prepare(state)
    scores = np.asarray(jitted.predict(predictor, inputs))
    assert np.isfinite(scores[:, :_CLASSES_USED]).all(), "Seen classes need finite scores."
    assert np.isneginf(scores[:, _CLASSES_USED:]).all(), "Unseen classes must score -inf."
    assert len(jax.eval_shape(learner.embed, predictor, inputs).shape) == 2, "Features are vectors."
    np.testing.assert_allclose(
        jitted.predict(predictor, others)[-1], scores[0], 1e-4, 1e-4,
        err_msg="A prediction must not depend on the other rows of its batch.",
    )  # fmt: skip

    if jitted.forget:
        left = np.asarray(
            jitted.predict(jitted.prepare(jitted.forget(state, jnp.int32(1))), inputs)
        )
        assert np.isfinite(left[0, :3]).tolist() == [True, False, True], "`forget` drops one class."

    # The second seed has shorter batches, so that the seeds' branches differ.
    stacked = jax.tree.map(lambda *x: np.stack(x), full, short)
    together = _train(learner.map(jax.vmap).map(jax.jit), keys, stacked)
    for seed, alone in enumerate([state, padded[0]]):
        among = jax.tree.map(operator.itemgetter(seed), together)
        got, expected = (jitted.predict(jitted.prepare(each), inputs) for each in (among, alone))
        rule = "A seed must give the same result alone and among others."
        np.testing.assert_allclose(got, expected, atol=tolerance, err_msg=rule)


def _stream(spec: Spec, rows: int, real: int, padding_seed: int = 0) -> Iterator[Batch]:
    """Two batches of classes 0 and 1, and then two of 2 and 3."""
    rng, noise = np.random.default_rng(0), np.random.default_rng(100 + padding_seed)
    shape, scale = (rows, *spec.input_shape), 256 if np.dtype(spec.dtype) == np.uint8 else 1
    for first in (0, 0, 2, 2):
        inputs, labels = rng.random(shape), first + np.arange(rows, dtype=np.int32) % 2
        inputs[real:] = noise.random(shape)[real:]
        labels[real:] = noise.integers(0, spec.num_classes, rows)[real:]
        yield Batch((scale * inputs).astype(spec.dtype), labels, np.arange(rows) < real)  # type: ignore[arg-type]


def _train(learner: Learner, key: jax.Array, stream: list[Batch]) -> Tree:
    state = learner.init(key)
    for number, batch in enumerate(stream):
        state, metrics = learner.step(state, batch)
        assert all(np.shape(each) == key.shape for each in metrics.values()), "Metrics are scalars."
        if number == 1 and learner.end_task:
            state, _ = learner.end_task(state, batch)
    return state
