"""A server as a `Warehouse`: a connection for each session, and a catalog read as it is needed."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from threading import Lock

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.facts import CatalogSnapshot, Listing
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.adapters.remote.link import SharedState
from rocky_engine.adapters.remote.relations import Relations
from rocky_engine.adapters.remote.session import RemoteSession
from rocky_engine.errors import WarehouseError
from rocky_engine.sql.names import TableName, fold


class RemoteWarehouse(Warehouse):
    minds_case = False  # whether `Orders` and `orders` can be two tables

    def __init__(self, adapter: Adapter, before_write: Callable[[], None]) -> None:
        self.dialect = adapter.dialect.name
        self._link = SharedState(adapter, before_write)
        self._idle: list[RemoteSession] = []
        self._busy: set[RemoteSession] = set()
        self._lock = Lock()

    @abstractmethod
    def connect(self, link: SharedState) -> RemoteSession:
        """A new connection, whose time zone is UTC."""

    @contextmanager
    def session(self) -> Iterator[RemoteSession]:
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        session = idle or self.connect(self._link)
        with self._lock:
            self._busy.add(session)
        try:
            yield session
        finally:
            with self._lock:
                self._busy.remove(session)
                self._idle.append(session)

    def catalog(self, around: Collection[TableName] = ()) -> CatalogSnapshot:
        def listing(catalog: str, schema: str) -> Listing:
            with self.session() as session:
                found = session.listing(catalog, schema)
            self._link.note_stages(name for name, _ in found)
            return found

        with self.session() as session:
            environment = {"time zone": "UTC", **session.environment()}
            schemas = frozenset(
                (fold(catalog), fold(schema))
                for catalog in {name.catalog for name in around}
                for schema in session.schemas(catalog)
            )
        relations = Relations(listing, self.minds_case)
        for name in around:
            relations.load(name)
        return CatalogSnapshot(relations, schemas, macros={}, types={}, environment=environment)

    def identity(self, catalog: str) -> str:
        return f"{self._link.adapter.address}/{fold(catalog)}"

    def interrupt(self) -> None:
        with self._lock:
            busy = list(self._busy)
        for session in busy:
            with suppress(WarehouseError):
                session.cancel()

    def close(self) -> None:
        for session in self._idle:
            with suppress(WarehouseError):
                session.close()
