"""When to write a checkpoint: at task ends, every minute, and before a signal stops the run."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType

from protojax import signals
from protojax.errors import Interrupted

_INTERVAL = 60.0
_MOST_SHARE = 0.015  # Of the run's time.


class Pacer:
    def __init__(self, how_to_go_on: str, clock: Callable[[], float] = time.perf_counter) -> None:
        self._how_to_go_on, self._clock = how_to_go_on, clock
        self._start = self._saved_at = clock()
        self._spent = self._cost = 0.0
        self._signal: int | None = None

    def pause(self, save: Callable[[], None], *, ends_task: bool) -> None:
        """Saves if that is due and affordable. After a signal, saves and raises `Interrupted`."""
        now, stop = self._clock(), self._signal
        due = ends_task or now - self._saved_at >= _INTERVAL
        if stop or (due and self._spent + self._cost <= _MOST_SHARE * (now - self._start)):
            save()
            self._saved_at = self._clock()
            self._cost = self._saved_at - now
            self._spent += self._cost
        if stop:
            raise self._stopped(stop)

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Holds Ctrl-C and SIGTERM until a pause or the end. A second Ctrl-C stops at once."""

        def note(number: int, frame: FrameType | None) -> None:
            if self._signal and number == signal.SIGINT:
                raise Interrupted(number, f"Stopped without saving again. {self._how_to_go_on}")
            self._signal = number

        with signals.handled_by(note):
            yield
        if self._signal:
            raise self._stopped(self._signal)

    def _stopped(self, number: int) -> Interrupted:
        return Interrupted(number, f"Stopped and saved. {self._how_to_go_on}")
