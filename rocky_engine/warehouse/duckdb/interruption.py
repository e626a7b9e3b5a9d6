"""Lets Ctrl-C stop a statement without unwinding the code that runs it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

T = TypeVar("T")

_TICK_SECONDS = 0.1


def interruptibly(work: Callable[[], T], interrupt: Callable[[], None], cancel: Event) -> T:
    """Do `work` on another thread. Ctrl-C sets `cancel`, which fails the work's statements."""
    with ThreadPoolExecutor(1, thread_name_prefix="rocky") as pool:
        future = None
        while not (future and future.done()):
            try:
                future = future or pool.submit(work)
                # Again and again, because an interrupt between two statements is lost.
                if cancel.is_set():
                    interrupt()
                wait([future], _TICK_SECONDS)
            except KeyboardInterrupt:
                cancel.set()
                if future is None:
                    raise
        return future.result()


def stop_on_ctrl_c(work: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """The same, for a caller that wants the `KeyboardInterrupt` once the work has ended."""
    cancel = Event()
    try:
        return interruptibly(work, interrupt, cancel)
    finally:
        if cancel.is_set():
            raise KeyboardInterrupt from None
