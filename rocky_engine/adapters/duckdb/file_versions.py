"""Tells from a database file's metadata that nothing has written to it.

Call these while the file is attached, so that DuckDB's lock keeps other writers out. They never
open the file: closing it again would drop that lock.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from rocky_engine.adapters.locks import lock_file

# Longer than a tick of the clock that Linux and Windows take file times from.
_TICK_SECONDS = 0.03


def has_wal(database: Path) -> bool:
    """Whether there are commits that the file itself does not hold yet."""
    beside = (database.name + ending for ending in (".wal", ".wal.checkpoint", ".wal.recovery"))
    return any(database.with_name(name).exists() for name in beside)


def inode(database: Path) -> int | None:
    with suppress(OSError):
        return database.stat().st_ino
    return None


def file_version(database: Path) -> str | None:
    """Return the file's metadata as text. A restored copy can fake the mtime, not the ctime."""
    with suppress(OSError):
        if not has_wal(database):
            status = database.stat()
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return None


def next_write_will_show(database: Path) -> bool:
    """Return whether the file system's clock has moved on, so a write would change the times.

    Touching the lock file reads that clock, however coarse it is and on whichever machine.
    """
    clock, deadline = lock_file(database), time.monotonic() + _TICK_SECONDS
    with suppress(OSError):
        status = database.stat()
        while time.monotonic() < deadline:
            os.utime(clock)
            if clock.stat().st_mtime_ns > max(status.st_mtime_ns, status.st_ctime_ns):
                return True
            time.sleep(0.001)
    return False
