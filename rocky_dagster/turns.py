"""Makes the steps of one Dagster run take turns at the DuckDB files.

The engine gives up on a file's lock after `timeout_secs`. A step must not do that merely because
another one of its own run takes longer, so it waits here first, without a limit.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout


@contextmanager
def turn_in(run_folder: Path) -> Iterator[None]:
    """One lock stands for all files, and the whole process holds it, so it adds no deadlock."""
    with ExitStack() as held:
        with suppress(OSError):  # where Dagster's storage cannot be written, the limit applies
            lock = FileLock(run_folder / "rocky.lock", thread_local=False, is_singleton=True)
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                dg.get_dagster_logger().info("waiting for another step to release DuckDB")
                held.enter_context(lock.acquire())
        yield
