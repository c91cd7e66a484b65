import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from protojax import memory
from protojax.learner import Batch, Spec

ROWS, LENGTH, TRIALS = 4, 32, 4000
KEYS = jax.random.split(jax.random.key(0), TRIALS)


def stream(labels):
    """Batches whose inputs are their positions in the stream."""
    positions = jnp.arange(LENGTH)
    labels, mask = jnp.array(labels + [0] * (LENGTH - len(labels))), positions < len(labels)
    return Batch(*(x.reshape(-1, ROWS) for x in (positions, labels, mask)))


@functools.partial(jax.jit, static_argnums=(2, 3))
def fill(key, batches, size, balanced):
    def step(held, item):
        batch, (first, second) = item
        return memory.add(memory.admit(held, batch, first), batch, second), None

    empty = memory.empty(Spec((), jnp.int32, 4, size), balanced=balanced)
    return jax.lax.scan(step, empty, (batches, jax.random.split(key, (LENGTH // ROWS, 2))))[0]


@jax.jit
def contents(held):
    return memory.sample(held, KEYS[0], LENGTH)


def frequencies(drawn):
    return np.bincount(drawn.inputs[drawn.mask], minlength=LENGTH) / TRIALS


@given(labels=st.lists(st.integers(0, 3), min_size=1, max_size=LENGTH), balanced=st.booleans())
def test_holds_its_quota_of_distinct_samples(labels, balanced):
    held = contents(fill(KEYS[len(labels)], stream(labels), 10, balanced))
    positions = held.inputs[held.mask].tolist()
    assert len(set(positions)) == len(positions) <= 10
    assert held.labels[held.mask].tolist() == [labels[i] for i in positions]
    if balanced:
        expected = np.minimum(np.bincount(labels, minlength=4), 10 // len(set(labels)))
        assert np.bincount(held.labels[held.mask], minlength=4).tolist() == expected.tolist()
    else:
        assert len(positions) == min(len(labels), 10)


@pytest.mark.parametrize(
    ("balanced", "expected"),
    [(False, [6 / 30] * 30), (True, [2 / 16] * 16 + [2 / 4] * 4 + [2 / 10] * 10)],
)
def test_each_sample_is_equally_likely_to_be_held(balanced, expected):
    batches = stream([2] * 16 + [0] * 4 + [3] * 10)
    held = jax.vmap(lambda key: contents(fill(key, batches, 6, balanced)))(KEYS)
    assert_allclose(frequencies(held), [*expected, 0, 0], atol=0.03)


def test_sampling_picks_a_class_and_then_an_exemplar():
    held = fill(KEYS[0], stream([0] + [1] * 6), 12, True)
    drawn = jax.vmap(lambda key: memory.sample(held, key, 3, limit=2))(KEYS)
    # The lone exemplar is missed only if both draws pick the other class.
    assert_allclose(frequencies(drawn)[:7], [0.75] + [1.25 / 6] * 6, atol=0.03)


def test_a_memory_of_zero_replays_nothing():
    assert contents(fill(KEYS[0], stream([0, 1]), 0, True)).mask.shape == (0,)


@pytest.mark.parametrize("balanced", [False, True])
def test_a_removed_class_is_erased_and_its_room_is_used_again(balanced):
    held = memory.remove(fill(KEYS[0], stream([0, 1, 2] * 10), 9, balanced), 1)
    left = contents(held)
    assert not np.any(held.inputs % 3 == 1)
    assert sorted(left.inputs[left.mask]) == sorted(held.inputs[held.layout.held])
    new = Batch(jnp.arange(100, 109), jnp.ones(9, int), jnp.arange(9) < 9 - left.mask.sum())
    refilled = contents(memory.offer(held, new, KEYS[1]))
    assert set(refilled.inputs.tolist()) == {
        *left.inputs[left.mask].tolist(),
        *new.inputs[new.mask].tolist(),
    }
