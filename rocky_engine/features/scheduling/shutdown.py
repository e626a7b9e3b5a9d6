"""A request to stop: start nothing more, and give the run that is going some time to end."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

DRAIN_SECONDS = 60
POLL_SECONDS = 0.05


class Shutdown:
    """Whether to stop, and by when. It takes no lock, so a signal handler can call it."""

    def __init__(self, drain_seconds: float = DRAIN_SECONDS) -> None:
        self.drain_seconds = drain_seconds
        self._deadline = math.inf

    def request(self) -> None:
        """Start the drain period. A second request ends it at once."""
        self._deadline = time.monotonic() + (0 if self.is_requested else self.drain_seconds)

    @property
    def is_requested(self) -> bool:
        return self._deadline < math.inf

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline

    def sleep(self, seconds: float) -> None:
        """Sleep, but wake as soon as a stop is requested."""
        until = time.monotonic() + seconds
        while not self.is_requested and time.monotonic() < until:
            time.sleep(POLL_SECONDS)

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
        previous = {number: signal.signal(number, lambda *_: self.request()) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
