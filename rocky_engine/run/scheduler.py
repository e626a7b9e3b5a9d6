"""Gives models to worker threads as their parents finish."""

from collections.abc import Callable, Collection, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from threading import Event

from rocky_engine.run.step import Outcome

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Scheduler:
    waits_for: Mapping[str, Collection[str]]  # its order breaks ties
    held: Collection[str]  # these do not start, nor does anything that waits for them
    work: Callable[[str], Outcome]
    workers: int
    stop_at_first_failure: bool
    cancel: Event
    interrupt: Callable[[], None]  # stops the statements that are running

    def run(self) -> Generator[list[Outcome], None, None]:
        """Yield what has finished, at least once a tick. A failure holds back what is below it."""
        positions = {name: position for position, name in enumerate(self.waits_for)}
        graph = TopologicalSorter(self.waits_for)
        graph.prepare()
        ready: list[tuple[int, str]] = []
        running: dict[Future[Outcome], str] = {}
        stopped = False
        with ThreadPoolExecutor(self.workers, thread_name_prefix="rocky") as pool:
            try:
                while True:
                    for name in graph.get_ready():
                        if name not in self.held:
                            heappush(ready, (positions[name], name))
                    stopped |= self.cancel.is_set()
                    while ready and len(running) < self.workers and not stopped:
                        _, name = heappop(ready)
                        running[pool.submit(self.work, name)] = name
                    if not running:
                        return
                    if self.cancel.is_set():
                        self.interrupt()
                    finished, _ = wait(running, _TICK_SECONDS, FIRST_COMPLETED)
                    outcomes = {running.pop(future): future.result() for future in finished}
                    for name, outcome in outcomes.items():
                        stopped |= bool(outcome.failure) and self.stop_at_first_failure
                        if not outcome.holds_back_children:
                            graph.done(name)
                    yield list(outcomes.values())
            finally:
                # Again and again, because an interrupt between two statements is lost.
                while not all(future.done() for future in running):
                    self.interrupt()
                    wait(running, _TICK_SECONDS)
