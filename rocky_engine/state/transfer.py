"""`rocky state export` and `import`, and the lock that stops an import during a run."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection, select

from rocky_engine.errors import StateError
from rocky_engine.state import sqlite, tables
from rocky_engine.state.address import PostgresUrl, StoreAddress
from rocky_engine.state.copying import replace_contents
from rocky_engine.state.store import Store, StoreAbsent, open_store, read_store, write_copy


def export_store(address: StoreAddress, destination: Path) -> None:
    """Write a consistent copy of a store to a SQLite file, even while a run writes to it."""
    _require_another(address, destination)
    if destination.exists():
        try:
            with read_store(destination):
                pass
        except StoreAbsent:
            pass
        except StateError:
            raise StateError(
                f"{destination} exists and is not a state store",
                hint="name another file, or remove this one",
            ) from None
    partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    with read_store(address) as store, sqlite.explained(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_copy(store, partial)
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)


def import_store(file: Path, address: StoreAddress, *, replace: bool = False) -> None:
    """Make a store a copy of a SQLite file, all at once or not at all.

    The store's id comes along. The stamps on the tables refer to it, so the next run still skips.
    """
    _require_another(address, file)
    if not file.exists():
        raise StateError(f"{file} does not exist", hint="`rocky state export FILE` writes one")
    records = [table for table in tables.metadata.sorted_tables if table is not tables.identity]
    with (
        read_store(file) as source,
        open_store(address) as destination,
        destination.transaction() as connection,
    ):
        if is_in_use(address, connection):
            raise StateError(
                f"a run is writing to the state store {address}",
                hint="import once it has ended, and hold the schedules until then",
            )
        if not replace and any(connection.execute(select(t).limit(1)).first() for t in records):
            raise StateError(
                f"the state store {address} is not empty, and two stores cannot be merged",
                hint="pass --replace to discard what it holds",
            )
        replace_contents(connection, source.transaction)


def _require_another(address: StoreAddress, file: Path) -> None:
    if isinstance(address, Path) and file.resolve() == address.resolve():
        raise StateError(f"{file} is the store itself", hint="name another file")


@contextmanager
def in_use(store: Store) -> Iterator[None]:
    """Hold a lock that shows that a run is writing to the store.

    The ledger cannot show that, because a killed run stays "running" there, whereas a lock ends
    with its holder. It is taken, and looked for, inside a write transaction, so neither side can
    miss the other. On PostgreSQL it lasts until the store is closed.
    """
    address = store.address
    with ExitStack() as held:
        with store.transaction() as connection:
            if isinstance(address, Path):
                _live_locks(address)  # which removes those of killed runs
                file = Path(f"{address.resolve()}-run-{secrets.token_hex(4)}.lock")
                held.callback(file.unlink, missing_ok=True)
                held.enter_context(FileLock(file))
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_lock_shared({_key(address)})")
        yield


def is_in_use(address: StoreAddress, connection: Connection) -> bool:
    if isinstance(address, Path):
        return bool(_live_locks(address))
    query = f"SELECT pg_try_advisory_xact_lock({_key(address)})"
    return not connection.exec_driver_sql(query).scalar()


def _key(url: PostgresUrl) -> int:
    from rocky_engine.state.postgres import lock_key

    return lock_key("runs", url.schema)


def _live_locks(store: Path) -> list[Path]:
    """Return the lock files of the runs that are writing to the store, and delete the rest."""
    store, live = store.resolve(), []
    for file in store.parent.glob(f"{glob.escape(store.name)}-run-*.lock"):
        try:
            FileLock(file).acquire(blocking=False).lock.release()
            file.unlink(missing_ok=True)
        except (Timeout, PermissionError):  # the latter, if it is another user's
            live.append(file)
    return live
