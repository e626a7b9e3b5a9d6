"""Lets worker threads take models as their parents finish."""

import time
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from math import inf
from queue import Empty, SimpleQueue
from threading import Condition, Event, Thread

from rocky_engine.run.execute.step import Outcome

_TICK_SECONDS = 0.1
# Waking for every model would take the interpreter from the workers as often.
_GATHER_SECONDS = 0.01

Worker = Callable[[], AbstractContextManager[Callable[[str], Outcome]]]


class Workers:
    def __init__(
        self,
        waits_for: Mapping[str, Collection[str]],
        durations: Mapping[str, int],
        held: Collection[str],
        *,
        first: Sequence[str] = (),
        stop_at_first_failure: bool,
        cancel: Event,
    ) -> None:
        """Neither the `held` models start, nor anything that waits for them.

        The `first` go before all others, one at a time. They must wait for nothing. Then, of
        those that are ready, the one with the longest expected path ahead of it goes first.
        """
        self._held = held
        self._stop_at_first_failure = stop_at_first_failure
        self._cancel = cancel
        ahead = _paths_ahead(waits_for, durations)
        self._ranks: dict[str, tuple[float, int]] = {
            name: (-ahead[name], place) for place, name in enumerate(waits_for)
        }
        self._ranks |= {name: (-inf, place) for place, name in enumerate(first)}
        self._first = frozenset(first)
        self._runs_alone = False
        self._graph = TopologicalSorter(waits_for)
        self._graph.prepare()
        self._ready: list[tuple[tuple[float, int], str]] = []
        self._running = 0
        self._stopped = False
        self._changed = Condition()
        self._news: SimpleQueue[Outcome | BaseException | None] = SimpleQueue()

    def run(
        self, worker: Worker, workers: int, interrupt: Callable[[], None]
    ) -> Generator[list[Outcome], None, None]:
        """Yield what has finished, parents first, at least once a tick.

        `interrupt` stops the statements that are running.
        """
        threads = [
            Thread(target=self._work, args=(worker,), name=f"rocky-{number}")
            for number in range(min(workers, len(self._ranks)))
        ]
        for thread in threads:
            thread.start()
        try:
            working = len(threads)
            while working:
                if self._cancel.is_set():
                    interrupt()
                news = self._gather()
                working -= sum(item is None for item in news)
                yield [item for item in news if isinstance(item, Outcome)]
                for item in news:
                    if isinstance(item, BaseException):
                        raise item
        finally:
            self._stop()
            for thread in threads:
                thread.join(_GATHER_SECONDS)
                # Again and again, because an interrupt between two statements is lost.
                while thread.is_alive():
                    interrupt()
                    thread.join(_TICK_SECONDS)

    def _gather(self) -> list[Outcome | BaseException | None]:
        try:
            first = self._news.get(timeout=_TICK_SECONDS)
        except Empty:
            return []
        if first is not None:
            time.sleep(_GATHER_SECONDS)
        return [first, *(self._news.get() for _ in range(self._news.qsize()))]

    def _work(self, worker: Worker) -> None:
        try:
            with worker() as work:
                while name := self._take():
                    self._finish(name, work(name))
        except BaseException as error:
            self._stop()
            self._news.put(error)
        self._news.put(None)

    def _take(self) -> str | None:
        with self._changed:
            while not (self._stopped or self._cancel.is_set()):
                for name in self._graph.get_ready():
                    if name not in self._held:
                        heappush(self._ready, (self._ranks[name], name))
                if self._ready and not self._runs_alone:
                    self._running += 1
                    self._runs_alone = self._ready[0][1] in self._first
                    self._changed.notify(len(self._ready) - 1)
                    return heappop(self._ready)[1]
                if not self._running:
                    break
                self._changed.wait()
            self._changed.notify_all()
            return None

    def _finish(self, name: str, outcome: Outcome) -> None:
        with self._changed:
            self._news.put(outcome)
            self._running -= 1
            self._runs_alone = False
            self._stopped |= outcome.is_broken and self._stop_at_first_failure
            if not outcome.holds_back_children:
                self._graph.done(name)

    def _stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()


def _paths_ahead(
    waits_for: Mapping[str, Collection[str]], durations: Mapping[str, int]
) -> dict[str, int]:
    """For each model, its own time and that of the longest chain that waits for it."""
    ahead: dict[str, int] = {}
    below = dict.fromkeys(waits_for, 0)
    for name in reversed([*TopologicalSorter(waits_for).static_order()]):
        ahead[name] = below[name] + 1 + durations.get(name, 0)
        for parent in waits_for[name]:
            below[parent] = max(below[parent], ahead[name])
    return ahead
