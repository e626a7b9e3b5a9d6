"""What a scheduler serves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rocky_engine.features.scheduling.tick.spool import Spool
from rocky_engine.loaders.project import Project, load_project
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.claims import Book, open_book
from rocky_engine.state.store import open_store


@dataclass(frozen=True)
class SchedulerScope:
    project: Project
    store_of: Callable[[str], StoreAddress]  # each pipeline may have a store of its own

    @property
    def spool(self) -> Spool:
        return Spool(self.project.root)

    @property
    def scheduled(self) -> list[str]:
        """Those with a schedule, be it valid or not."""
        return [name for name, each in self.project.pipelines.items() if each.schedule is not None]

    def reread(self) -> Project:
        """The project as its file is now. `project` stays as it was at the start."""
        return load_project(self.project.root / self.project.file)

    @contextmanager
    def book(self, pipeline: str) -> Iterator[Book]:
        """One transaction. Nothing stays open afterwards, so a child has the store to itself."""
        with open_store(self.store_of(pipeline)) as store, open_book(store, pipeline) as book:
            yield book
