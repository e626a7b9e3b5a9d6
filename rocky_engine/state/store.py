"""Opens a state store, on SQLite or on PostgreSQL, at the schema version of this engine."""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    MetaData,
    String,
    Table,
    func,
    inspect,
    select,
    text,
)

from rocky_engine.documents import Value
from rocky_engine.errors import StateError
from rocky_engine.state import sqlite, tables
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.copying import replace_contents
from rocky_engine.state.errors import StoreAbsent
from rocky_engine.state.statements import Transact

__all__ = ["Store", "StoreAbsent", "open_store", "read_store", "write_copy"]

V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class Store:
    """An open state store."""

    address: StoreAddress
    transaction: Transact  # keep one short: writers wait for each other, and on SQLite for readers
    version_on_disk: str

    def store_id(self) -> str:
        """Return the prefix of every build id, which ties a stamped table to this store."""
        return str(self.scalar(select(tables.identity.c.store_id)))

    def scalar(self, query: Executable) -> Any:
        """Return the first column of the query's first row, or None if it has no rows."""
        with self.transaction() as connection:
            return connection.scalar(query)

    def records(self, query: Executable, kind: type[V]) -> list[V]:
        """Return the query's rows as values of this kind.

        They are decoded inside the transaction, which reports a damaged row as a corrupt store.
        """
        with self.transaction() as connection:
            return [kind.model_validate(dict(row)) for row in connection.execute(query).mappings()]

    def count(self, table: Table, *where: ColumnElement[bool]) -> int:
        return int(self.scalar(select(func.count()).select_from(table).where(*where)))


@contextmanager
def open_store(address: StoreAddress) -> Iterator[Store]:
    """Open a store for writing, creating or migrating it if need be."""
    with _transactions(address, writable=True) as transaction:
        with transaction() as connection:
            version = _version(address, connection)
            if version is None:
                _create(connection)
            elif version != tables.SCHEMA_VERSION:
                _migrate(connection, tables.SCHEMA_VERSION)
        yield Store(address, transaction, tables.SCHEMA_VERSION)


@contextmanager
def read_store(address: StoreAddress) -> Iterator[Store]:
    """Open a store without changing a byte of it or creating a file beside it.

    One of an older version is read through a migrated copy, which does not follow later writes.
    """
    with _transactions(address, writable=False) as transaction:
        with transaction() as connection:
            version = _version(address, connection)
        if version is None:
            raise StoreAbsent(f"the state store {address} is empty", hint="`rocky run` fills it")
        store = Store(address, transaction, version)
        if version == tables.SCHEMA_VERSION:
            yield store
            return
        with TemporaryDirectory() as folder:
            copy = Path(folder, "state.db")
            write_copy(store, copy)
            with open_store(copy):
                pass
            with sqlite.transactions(copy, writable=False) as of_copy:
                yield replace(store, transaction=of_copy)


def write_copy(store: Store, file: Path) -> None:
    """Write a consistent copy of a store into a new SQLite file."""
    with store.transaction() as connection:
        if connection.dialect.name == "sqlite":
            sqlite.back_up(connection, file)
            return
    with sqlite.transactions(file, writable=True) as transaction, transaction() as copy:
        _migrate(copy, store.version_on_disk)
        replace_contents(copy, store.transaction)


def _transactions(address: StoreAddress, *, writable: bool) -> AbstractContextManager[Transact]:
    if isinstance(address, Path):
        return sqlite.transactions(address, writable=writable)
    from rocky_engine.state import postgres

    return postgres.transactions(address, writable=writable)


def _create(connection: Connection) -> None:
    """Create the current schema without Alembic, whose import takes longer than a small run."""
    tables.metadata.create_all(connection, checkfirst=False)
    connection.execute(tables.identity.insert(), {"store_id": secrets.token_hex(6)})
    version = Table(
        tables.VERSION_TABLE, MetaData(), Column("version_num", String(32), primary_key=True)
    )
    version.create(connection)
    connection.execute(version.insert(), {"version_num": tables.SCHEMA_VERSION})


def _migrate(connection: Connection, version: str) -> None:
    from rocky_engine.state.migrations import upgrade

    upgrade(connection, version)


def _version(address: StoreAddress, connection: Connection) -> str | None:
    """Return the store's schema version, or None if it has no tables yet."""
    names = inspect(connection).get_table_names()
    if not names:
        return None
    if tables.VERSION_TABLE not in names or tables.identity.name not in names:
        kind = "a SQLite database" if isinstance(address, Path) else "a schema that has tables"
        raise StateError(
            f"{address} is {kind}, but not a state store",
            hint="check the address; nothing there was changed",
        )
    version = str(connection.scalar(text(f"SELECT version_num FROM {tables.VERSION_TABLE}")))
    if version not in tables.VERSIONS:
        raise StateError(
            f"the state store {address} has schema version {version}, which is newer than this "
            f"engine's {tables.SCHEMA_VERSION}",
            hint="upgrade rocky-dagster; the store was left as it is",
        )
    return version
