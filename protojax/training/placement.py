"""Where seeds run: spread over the devices, and vmapped within an accelerator."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from protojax import limits
from protojax.learner import Tree
from protojax.sharding import ROWS

_SEEDS = "seeds"
_MOST_DEVICES_PER_SEED = 2  # Each repeats the work that is not per row, and waits for the others.


@dataclasses.dataclass(frozen=True)
class Placement:
    """How one group of seeds runs. Every array has a leading axis of `width` seeds."""

    devices: tuple[Any, ...]
    width: int

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (ROWS if self.width == 1 else _SEEDS,))

    @property
    def sharding(self) -> NamedSharding:
        spec = PartitionSpec() if self.width == 1 else PartitionSpec(_SEEDS)
        return NamedSharding(self.mesh, spec)

    @property
    def seeds_per_device(self) -> int:
        return math.ceil(self.width / len(self.devices))

    def map(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Lifts a function of one seed's arrays to the group's."""

        def alone(*args: Tree) -> Tree:
            # Even a vmap of size 1 would turn conds into selects and group the convolutions.
            result = function(*jax.tree.map(lambda x: x[0], args))
            return jax.tree.map(lambda x: x[None], result)

        def sharing_rows(*args: Tree) -> Tree:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                return alone(*args)

        if self.width == 1:
            return sharing_rows
        local = alone if self.seeds_per_device == 1 else jax.vmap(function)
        spec = self.sharding.spec
        return jax.shard_map(local, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False)

    def narrowed(self, needed: int, free: int) -> Placement | None:
        """A placement with fewer seeds, for a device that needs more bytes than it has."""
        if self.seeds_per_device > 1:
            each = max(self.seeds_per_device * free // needed, 1)
            return Placement(self.devices, each * len(self.devices))
        if self.devices[0].platform == "cpu" and len(self.devices) > 1:
            # CPU devices share one memory, so fewer of them have more each.
            count = max(len(self.devices) * free // needed, 1)
            return Placement(self.devices[:count], min(count, self.width))
        return None

    def free_bytes(self) -> int:
        """The memory that each device can count on."""
        sharers = len(self.devices) if self.devices[0].platform == "cpu" else 1
        return limits.free_bytes(self.devices[0]) // sharers

    def holding(self, seeds: int) -> Placement:
        """Widened, if need be, for a group that began on more devices."""
        each = math.ceil(seeds / len(self.devices))
        return self if seeds <= self.width else Placement(self.devices, each * len(self.devices))


def choose(seeds: int, *, splits_rows: bool, devices: Sequence[Any] | None = None) -> Placement:
    """The fastest placement for that many seeds, memory allowing."""
    devices = tuple(devices or jax.local_devices())
    on_cpu = devices[0].platform == "cpu"
    if seeds == 1:
        return Placement(devices[: _MOST_DEVICES_PER_SEED if on_cpu and splits_rows else 1], 1)
    rounds = math.ceil(seeds / len(devices))
    devices = devices[: math.ceil(seeds / rounds)]
    # On a CPU, vmap is slower than taking the seeds in turn.
    return Placement(devices, len(devices) * (1 if on_cpu else rounds))
