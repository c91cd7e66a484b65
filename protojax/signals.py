"""Keeps Ctrl-C and SIGTERM from landing in the middle of work that must be whole."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_STOPS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Does nothing outside the main thread, which no signal interrupts."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in _STOPS if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    caught: list[int] = []
    try:
        with handled_by(lambda number, frame: caught.append(number)):
            yield
    finally:
        for number in caught:
            signal.raise_signal(number)
