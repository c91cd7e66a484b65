"""Wall time, by phase."""

import contextlib
import time
from collections.abc import Iterable, Iterator


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._seconds = dict.fromkeys(("load", "compile", "train", "evaluate"), 0.0)

    @contextlib.contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - start

    def each[T](self, phase: str, items: Iterable[T]) -> Iterator[T]:
        """Yields `items`, charging the wait for each to `phase`."""
        start = time.perf_counter()
        for item in items:
            self._seconds[phase] += time.perf_counter() - start
            yield item
            start = time.perf_counter()

    def add(self, earlier: dict[str, float]) -> None:
        """Counts in the time of a run's earlier sittings."""
        self._start -= earlier.get("total", 0)
        self._seconds = {phase: own + earlier.get(phase, 0) for phase, own in self._seconds.items()}

    def seconds(self) -> dict[str, float]:
        seconds = {**self._seconds, "total": time.perf_counter() - self._start}
        return {phase: round(value, 3) for phase, value in seconds.items()}
