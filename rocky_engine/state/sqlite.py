"""A store in a SQLite file.

It uses a rollback journal, not a write-ahead log, so that between runs it is one file and a
reader needs nothing beside it.
"""

import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from rocky_engine.documents import dump_json
from rocky_engine.errors import StateError
from rocky_engine.state.errors import StoreAbsent, StoreBusy, corrupt
from rocky_engine.state.statements import Transact

_BUSY_SECONDS = 10
_REDB_MAGIC = b"redb\x1a\n\xa9\r\n"


@contextmanager
def transactions(path: Path, *, writable: bool) -> Iterator[Transact]:
    """Connect, and yield the function that starts a transaction."""
    with ExitStack() as stack:
        with explained(path):
            if writable:
                path.parent.mkdir(parents=True, exist_ok=True)
            engine = _engine(path, "rwc") if writable else _reader(path, stack)
            connection = stack.enter_context(engine.connect())

        @contextmanager
        def transaction() -> Iterator[Connection]:
            with explained(path), connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writable else "BEGIN")
                yield connection

        yield transaction


def back_up(connection: Connection, destination: Path) -> None:
    """Copy the pages that the connection's transaction sees."""
    source = connection.connection.driver_connection
    assert isinstance(source, sqlite3.Connection)
    with explained(destination), closing(sqlite3.connect(destination)) as target:
        source.backup(target)


def _reader(path: Path, stack: ExitStack) -> Engine:
    if not path.exists():
        raise StoreAbsent(f"the state store {path} does not exist", hint="`rocky run` creates it")
    if not _needs_recovery(path):
        return _engine(path, "ro")
    scratch = Path(stack.enter_context(TemporaryDirectory()), "state.db")
    # The journal first: if the original is recovered meanwhile, replaying is harmless.
    shutil.copyfile(f"{path.resolve()}-journal", f"{scratch}-journal")
    shutil.copyfile(path, scratch)
    return _engine(scratch, "rw")


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    if path.is_dir():
        raise StateError(
            f"the state store {path} is a folder", hint="name a file, such as state.db, inside it"
        )
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    # A run of dbt records from whichever thread has a result, one at a time.
    return sqlite3.connect(
        uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


def _engine(path: Path, mode: str) -> Engine:
    """Return an engine for the file. All are copies of one, so a statement is compiled once."""
    engine = copy(_template())
    connect: Callable[[], Any] = partial(_connect, path, mode)
    engine.pool = NullPool(connect, dialect=engine.dialect)
    return engine


@cache
def _template() -> Engine:
    engine = create_engine("sqlite://", poolclass=NullPool, json_serializer=dump_json)
    engine.connect().close()  # the first connection, here to memory, sets the dialect up
    return engine


def _needs_recovery(path: Path) -> bool:
    """Return whether a killed writer left a journal, which only a writer can roll back."""
    try:
        with closing(_connect(path, "ro")) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname == "SQLITE_READONLY_ROLLBACK":
            return True
        raise
    return False


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the errors of SQLite and the file system into a `StateError` with a hint."""
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        raise _explain(path, error.orig if isinstance(error, DBAPIError) else error) from None
    except ValueError as error:
        # SQLite keeps no checksums, so damage inside a row shows only when the row is decoded.
        raise corrupt(path, "one of its records cannot be read") from error
    except OSError as error:
        raise StateError(
            f"cannot use the state store {path}: {error.strerror}", hint="check the path"
        ) from None


def _explain(path: Path, error: BaseException | None) -> StateError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith("SQLITE_BUSY"):
        return StoreBusy(
            f"the state store {path} is locked",
            hint="close the program that has it open, then try again",
        )
    if name == "SQLITE_NOTADB":
        with path.open("rb") as file:
            if file.read(len(_REDB_MAGIC)) == _REDB_MAGIC:
                return StateError(
                    f"{path} is a redb store of the Rust engine, which this engine cannot read",
                    hint="use a store written by this engine; the file was left as it is",
                )
    if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        return corrupt(path, str(error))
    return StateError(
        f"cannot use the state store {path}: {error}", hint="check the path and its permissions"
    )
