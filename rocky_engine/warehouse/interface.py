"""What the gate, the strategies and the runner need from any warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from rocky_engine.sql.names import TableName
from rocky_engine.warehouse.facts import Catalog, Column, Relation, Scan, Stamp


class Session(ABC):
    """One thread's connection. Every method raises `WarehouseError` when the engine objects."""

    @abstractmethod
    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """Run one statement and return its rows."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit on success; otherwise leave everything as it was."""

    @abstractmethod
    def in_utc(self) -> AbstractContextManager[None]:
        """Read timestamps that have no zone as UTC."""

    @abstractmethod
    def replace_table(self, name: TableName, query: str, existing: Relation | None) -> int | None:
        """Gives the number of rows, if the engine says."""

    @abstractmethod
    def replace_view(self, name: TableName, query: str, existing: Relation | None) -> None: ...

    @abstractmethod
    def staged(self, query: str) -> AbstractContextManager[TableName]:
        """The query's result as a scratch table. Use it inside a transaction."""

    @abstractmethod
    def stamp(self, name: TableName, kind: str, stamp: Stamp) -> None: ...

    @abstractmethod
    def require_readable(self, name: tuple[str, ...]) -> None:
        """Raise unless a query can select from this name."""

    @abstractmethod
    def columns(self, name: TableName) -> tuple[Column, ...]: ...

    @abstractmethod
    def count_rows(self, names: Sequence[TableName]) -> list[int]:
        """Of several tables, in one statement."""

    @abstractmethod
    def can_checksum(self, column: Column) -> bool:
        """Whether a checksum tells every two values of this column's type apart."""

    @abstractmethod
    def scan(
        self,
        name: TableName,
        watermarks: Sequence[Column] = (),
        checksums: Sequence[Sequence[Column]] = (),
        nulls: Sequence[Column] = (),
    ) -> Scan:
        """Count the rows, and take the maxima, the checksums and the NULL counts, in one pass.

        A checksum covers the rows of its columns as a multiset: order does not count.
        """

    @abstractmethod
    def matching_files(self, pattern: str) -> list[str]:
        """The local files that a query would read for this path or glob."""


class Warehouse(ABC):
    """An open warehouse. While it is open, no other run of this engine can write to it."""

    dialect: str

    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def identity(self, catalog: str) -> str:
        """Names the storage behind a catalog, to tell it from another of the same name."""

    @abstractmethod
    def session(self) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def interrupt(self) -> None:
        """Stop the statements now running. Safe to call from any thread."""
