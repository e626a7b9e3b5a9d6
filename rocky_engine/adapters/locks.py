"""Makes runs that share a database file take turns."""

import errno
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock, Timeout

from rocky_engine.errors import FailureKind, WarehouseError

_POLL_SECONDS = 0.2


@contextmanager
def locked(
    databases: Iterable[Path], timeout: float, on_wait: Callable[[str], None], cancel: Event
) -> Iterator[None]:
    with ExitStack() as held:
        # One order for everyone, so that two runs cannot each hold what the other wants.
        for database in sorted(set(databases)):
            lock = FileLock(lock_file(database))
            if _acquire(lock, database, timeout, on_wait, cancel):
                held.callback(lock.release)
        yield


def is_locked(database: Path) -> bool:
    try:
        with FileLock(lock_file(database)).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def lock_file(database: Path) -> Path:
    return database.with_name(database.name + ".lock")


def _acquire(
    lock: FileLock, database: Path, timeout: float, on_wait: Callable[[str], None], cancel: Event
) -> bool:
    deadline, announced = time.monotonic() + timeout, False
    while True:
        try:
            lock.acquire(timeout=_POLL_SECONDS, poll_interval=_POLL_SECONDS / 10)
            return True
        except Timeout:
            if cancel.is_set() or time.monotonic() >= deadline:
                raise WarehouseError(
                    f"{database} is locked by another run",
                    FailureKind.CONNECTION_FAILED,
                    hint=f"try again when it ends, or raise `timeout_secs` ({timeout:g}) under "
                    "[adapter]",
                ) from None
            if not announced:
                on_wait(f"waiting up to {timeout:g} s for another run to release {database}")
                announced = True
        except OSError as error:
            # A read-only folder takes no lock file. DuckDB's own lock still keeps writers out.
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                return False
            raise WarehouseError(
                f"cannot lock {database}: {error.strerror}", FailureKind.CONNECTION_FAILED
            ) from None
