"""How much memory is free, so that work which cannot fit is refused before it allocates."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from protojax.errors import UserError
from protojax.learner import Learner, tree_bytes

_USABLE = 0.9

# The files of a control group's limit and use, and its entry for cached pages that can be dropped.
_CONTROL_GROUPS = {
    "": ("memory.max", "memory.current", "file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


def free_bytes(device: Any) -> int:
    if stats := device.memory_stats():
        return int(_USABLE * (stats["bytes_limit"] - stats["bytes_in_use"]))
    return int(_USABLE * max(min([psutil.virtual_memory().available, *_room_under_caps()]), 0))


def peak_bytes(program: Any) -> int:
    """The most that a compiled program holds at once."""
    use = program.memory_analysis()
    results = use.output_size_in_bytes - use.alias_size_in_bytes
    return use.argument_size_in_bytes + results + use.temp_size_in_bytes


def check_state(learner: Learner, device: Any) -> int:
    """Returns the size of a learner's state, if that much is free."""
    needed, free = tree_bytes(jax.eval_shape(learner.init, jax.random.key(0))), free_bytes(device)
    if needed > free:
        raise refusal(needed, free)
    return needed


def refusal(needed: int, free: int) -> UserError:
    return UserError(
        f"The learner needs {needed / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free. Lower "
        "memory_size, data.image_size, data.batch_size, the model's size or, for wisp, "
        "method.second_filters or the width of the vectors."
    )


def _room_under_caps() -> Iterator[int]:
    """What `ulimit`, a container or a cluster's scheduler leaves this process."""
    if sys.platform != "linux":
        return
    process = psutil.Process()
    use = process.memory_info()
    for kind, used in ((psutil.RLIMIT_AS, use.vms), (psutil.RLIMIT_DATA, use.data)):
        if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield cap - used
    with contextlib.suppress(OSError):
        yield from _room_in_control_groups(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))


def _room_in_control_groups(memberships: Path, root: Path) -> Iterator[int]:
    for line in memberships.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CONTROL_GROUPS:
            continue
        cap, used, cached = _CONTROL_GROUPS[controller]
        own = Path(group.lstrip("/"))
        for folder in (root / controller / each for each in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # There is no cap at this level.
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                room = int((folder / cap).read_text()) - int((folder / used).read_text())
                yield room + int(stats.get(cached, 0))
