"""Whether a state store can be read and written."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from rocky_engine.errors import StateError
from rocky_engine.health import Health, HealthFinding
from rocky_engine.state import tables
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.store import Store, StoreAbsent, read_store

_LOCK_SECONDS = 1
# A run cannot commit while the pages are read, so the scan ends well before the run would give up.
_SCAN_SECONDS = 3
_STEPS_BETWEEN_CLOCK_READS = 10_000


def check_store(path: StoreAddress) -> HealthFinding:
    if isinstance(path, Path) and _is_locked(path):
        hint = "if no run is going, close the program that has it open"
        return HealthFinding(
            Health.WARNING, f"the state store {path} is locked, so was not read", hint
        )
    try:
        with read_store(path) as store:
            verdict = _scan(store) if isinstance(path, Path) else None
            if verdict not in ("ok", None):
                return HealthFinding(
                    Health.CRITICAL,
                    f"the state store {path} is corrupt: {verdict}",
                    "restore it, or move it away: the next run then builds every model",
                )
            # Sound pages can still lack a table, or hold rows that cannot be decoded.
            counts = {table: store.count(table) for table in tables.metadata.sorted_tables}
            runs, ledger = counts[tables.runs], Ledger(store)
            if newest := ledger.newest_attempt():
                ledger.executions_of(newest.run_id)
            refusal = _why_not_writable(store)
    except StoreAbsent as absent:
        return HealthFinding.of(absent, Health.WARNING)
    except StateError as error:
        return HealthFinding.of(error)
    if refusal:
        return HealthFinding(
            Health.CRITICAL, f"a run could not write to the state store {path}", refusal
        )
    if not isinstance(path, Path):
        return HealthFinding(Health.HEALTHY, f"the state store {path} answers (runs: {runs:,})")
    extent = "is intact" if verdict else "opens, but is too large to scan whole"
    return HealthFinding(Health.HEALTHY, f"the state store {path} {extent} (runs: {runs:,})")


def _why_not_writable(store: Store) -> str | None:
    path = store.address
    if isinstance(path, Path):
        allowed = os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)
        return None if allowed else "let this user write to the store and its folder"
    from rocky_engine.state import postgres

    with postgres.transactions(path, writable=False) as transaction, transaction() as connection:
        allowed = postgres.may_write(connection)
    return None if allowed else "connect to the primary, as the role that owns the store's schema"


def _is_locked(path: Path) -> bool:
    """Return whether the file is locked, without the long wait of opening it as a store."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_SECONDS)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False


def _scan(store: Store) -> str | None:
    """Return `ok`, the first damage that SQLite finds, or None if time ran out."""
    deadline = time.monotonic() + _SCAN_SECONDS
    with store.transaction() as connection:
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CLOCK_READS)
        try:
            [(verdict,)] = driver.execute("PRAGMA quick_check(1)").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_INTERRUPT":
                return None
            raise
        finally:
            driver.set_progress_handler(None, 0)
    return str(verdict).splitlines()[-1]
