"""Replay memories: reservoirs in fixed-size arrays.

A memory divides its slots evenly among the groups that it has met, and keeps a uniform sample of
each. A class-balanced memory has a group per class; a plain one has a single group. Adding and
sampling cost the same whatever the memory's size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from protojax import prototypes
from protojax.control import when
from protojax.learner import Batch, Spec, Tree, erase


class Layout(NamedTuple):
    """Group g's k-th exemplar is in slot `slots[ranks[g] * quota + k]`, so rows never move."""

    slots: Array  # [size]: a permutation.
    ranks: Array  # [groups]: order of arrival, or -1 for a group not yet met.
    offered: Array  # [groups]: stream samples so far.
    counts: Array  # [groups]: exemplars held.

    @property
    def quota(self) -> Array:
        return len(self.slots) // jnp.maximum(jnp.sum(self.ranks >= 0), 1)

    @property
    def held(self) -> Array:
        """`[size]`: which slots have an exemplar."""
        return jnp.zeros(len(self.slots), bool).at[self.slots].set(_occupied(self))

    def slot(self, groups: Array, places: Array) -> Array:
        return self.slots.at[self.ranks[groups] * self.quota + places].get(mode="clip")


class Memory(NamedTuple):
    inputs: Tree  # [size, ...], in the stream's own dtype. A method may store a tuple of arrays.
    labels: Array  # [size]
    layout: Layout


def empty(spec: Spec, *, balanced: bool) -> Memory:
    """A memory of `spec.memory_size` slots: one reservoir per class, or one for all."""
    size, groups = spec.memory_size, spec.num_classes if balanced else 1
    layout = Layout(
        slots=jnp.arange(size, dtype=jnp.int32),
        ranks=jnp.full(groups, -1, jnp.int32),
        offered=jnp.zeros(groups, jnp.int32),
        counts=jnp.zeros(groups, jnp.int32),
    )
    return Memory(spec.blank_inputs(size), jnp.zeros(size, jnp.int32), layout)


def admit(memory: Memory, batch: Batch, key: Array) -> Memory:
    """Makes room for the batch's new groups. A group over its new quota keeps a random subset."""
    layout = memory.layout
    if not len(layout.slots):
        return memory
    arrived = prototypes.present(_groups(layout, batch), batch.mask, len(layout.ranks))
    new = arrived & (layout.ranks < 0)
    return memory._replace(layout=when(new.any(), lambda old: _divide(old, new, key), layout))


def add(memory: Memory, batch: Batch, key: Array) -> Memory:
    """Offers each row in turn to its group's reservoir. The batch must have been admitted."""
    layout, size = memory.layout, len(memory.labels)
    if not size:
        return memory
    groups = _groups(layout, batch)
    earlier = _earlier_matches(groups, batch.mask)
    vacancy = layout.counts[groups] + earlier
    drawn = jax.random.randint(key, earlier.shape, 0, layout.offered[groups] + earlier + 1)
    places = jnp.where(vacancy < layout.quota, vacancy, drawn)
    stored = batch.mask & (places < layout.quota)
    slots = layout.slot(groups, places)
    # Of two rows that draw one slot the later wins; a scatter alone would leave that undefined.
    stored &= _earlier_matches(slots[::-1], stored[::-1])[::-1] == 0
    layout = layout._replace(
        offered=layout.offered.at[groups].add(batch.mask),
        counts=jnp.minimum(layout.counts.at[groups].add(batch.mask), layout.quota),
    )
    return write(memory._replace(layout=layout), slots, batch._replace(mask=stored))


def offer(memory: Memory, batch: Batch, key: Array) -> Memory:
    """`admit` and then `add`."""
    admit_key, add_key = jax.random.split(key)
    return add(admit(memory, batch, admit_key), batch, add_key)


def write(memory: Memory, slots: Array, batch: Batch) -> Memory:
    """Puts the batch's real rows into those slots, which must differ."""
    slots = jnp.where(batch.mask, slots, len(memory.labels))
    inputs, labels = jax.tree.map(
        lambda held, new: held.at[slots].set(new, mode="drop"), memory[:2], batch[:2]
    )
    return Memory(inputs, labels, memory.layout)


def remove(memory: Memory, label: Array) -> Memory:
    """Erases a class's exemplars, also those that linger in vacant slots."""
    layout, theirs = memory.layout, memory.labels == label
    if not len(layout.slots):
        return memory
    if len(layout.ranks) > 1:
        offered, counts = (each.at[label].set(0) for each in (layout.offered, layout.counts))
        layout = layout._replace(offered=offered, counts=counts)
    else:
        kept = layout.held & ~theirs
        slots = jnp.argsort(~kept, stable=True).astype(jnp.int32)
        layout = layout._replace(slots=slots, counts=kept.sum(keepdims=True, dtype=jnp.int32))
    inputs, labels, _ = erase(contents(memory), theirs)
    return Memory(inputs, labels, layout)


def contents(memory: Memory) -> Batch:
    """Every slot, with the vacant ones as padding."""
    return Batch(memory.inputs, memory.labels, memory.layout.held)


def sample(memory: Memory, key: Array, rows: int, limit: Array | None = None) -> Batch:
    """Draws `rows` exemplars without replacement, each from a random group that has some left.

    Rows past `limit`, or past what the memory holds, are padding.
    """
    layout, rows = memory.layout, min(rows, len(memory.labels))
    if not rows:
        return Batch(memory.inputs[:0], memory.labels[:0], jnp.zeros(0, bool))
    group_key, place_key = jax.random.split(key)

    # Groups emit their exemplars as equal Poisson processes; the first events are the draws.
    times = jax.random.exponential(group_key, (len(layout.ranks), rows)).cumsum(axis=1)
    times = jnp.where(jnp.arange(rows) < layout.counts[:, None], times, jnp.inf)
    earliness, events = lax.top_k(-times.ravel(), rows)
    groups, drawn_before = jnp.divmod(events, rows)
    mask = jnp.isfinite(earliness) & (jnp.arange(rows) < (rows if limit is None else limit))

    places = jax.random.randint(place_key, (rows,), 0, layout.counts[groups] - drawn_before)
    slots = layout.slot(groups, _skip_taken(places, groups))
    return Batch(jax.tree.map(lambda x: x[slots], memory.inputs), memory.labels[slots], mask)


def _groups(layout: Layout, batch: Batch) -> Array:
    return jnp.minimum(batch.labels, len(layout.ranks) - 1)


def _earlier_matches(values: Array, mask: Array) -> Array:
    """For each row, how many earlier rows in `mask` have its value."""
    return jnp.tril((values[:, None] == values) & mask, -1).sum(axis=1, dtype=jnp.int32)


def _skip_taken(places: Array, groups: Array) -> Array:
    """Turns "the k-th of those left" into distinct places, as one decodes a Lehmer code."""
    rows = jnp.arange(len(places))

    def skip(places: Array, row: Array) -> tuple[Array, None]:
        return places + ((rows > row) & (groups == groups[row]) & (places >= places[row])), None

    return lax.scan(skip, places, rows, reverse=True)[0]


def _divide(old: Layout, new_groups: Array, key: Array) -> Layout:
    """Shares the slots among the old groups and `new_groups`."""
    known = jnp.sum(old.ranks >= 0)
    ranks = jnp.where(new_groups, known + jnp.cumsum(new_groups) - 1, old.ranks)
    new = old._replace(ranks=ranks.astype(jnp.int32))

    rank, place = jnp.divmod(jnp.arange(len(old.slots)), jnp.maximum(old.quota, 1))
    lottery = jnp.where(_occupied(old), jax.random.uniform(key, rank.shape), jnp.inf)
    shuffled = old.slots[jnp.lexsort((lottery, rank))]
    released = (rank >= known) | (place >= new.quota)
    slots = shuffled[jnp.argsort(released, stable=True)]
    return new._replace(slots=slots, counts=jnp.minimum(old.counts, new.quota))


def _occupied(layout: Layout) -> Array:
    """Which entries of `layout.slots` stand for an exemplar."""
    rank, place = jnp.divmod(jnp.arange(len(layout.slots)), jnp.maximum(layout.quota, 1))
    by_rank = jnp.zeros_like(layout.counts).at[layout.ranks].add(layout.counts)
    return place < by_rank.at[rank].get(mode="fill", fill_value=0)
