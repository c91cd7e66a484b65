"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

_LEAST_LOGGED = 1000


@contextlib.contextmanager
def counter(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that adds to the count. With no terminal, a long job logs each tenth."""
    done = 0

    def add(count: int) -> None:
        nonlocal done
        before, done = done, done + count
        bar.update(count)
        if bar.disable and total >= _LEAST_LOGGED and 10 * done // total > 10 * before // total:
            print(f"{done:,} of {total:,} {unit}s", file=sys.stderr)

    with tqdm(total=total, unit=unit, disable=None, leave=False, delay=1) as bar:
        yield add


class Progress:
    def __init__(self, steps_left: int, taken: dict[int, int]) -> None:
        self._bar = tqdm(total=steps_left, unit="step", disable=None, leave=False, smoothing=0.05)
        self._steps = dict(taken)
        self._accuracies: dict[int, float] = {}

    def update(self, event: dict[str, Any]) -> None:
        seed, step = event["seed"], event["step"]
        if seed not in self._steps:
            self._accuracies.clear()  # A new group has started.
        self._bar.update(step - self._steps.get(seed, 0))
        self._steps[seed] = step
        if event["event"] != "evaluate":
            return
        self._accuracies[seed] = event["accuracy"]
        if self._bar.disable:
            position = f"seed {seed}, task {event['task'] + 1}, step {step}"
            print(f"{position}: accuracy {event['accuracy']:.2%}", file=sys.stderr)
        else:
            self._bar.set_postfix_str(f"accuracy {statistics.fmean(self._accuracies.values()):.1%}")

    def close(self) -> None:
        self._bar.close()
