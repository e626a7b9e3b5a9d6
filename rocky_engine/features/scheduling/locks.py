"""File locks that show which tick and which scheduled runs are alive in a project folder.

Across machines, the claims in the state store keep ticks apart.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from rocky_engine.documents import Value
from rocky_engine.errors import RockyError

if sys.platform != "win32":
    import fcntl

STALE_SECONDS = 300

# Long enough for `status` to release the lock, and for a new holder's first heartbeat.
_GRACE_SECONDS = 0.2


class LockState(StrEnum):
    NEVER = "never"
    FREE = "free"
    HELD = "held"
    WEDGED = "wedged"


class LockStatus(Value):
    state: LockState
    heartbeat_age_seconds: int | None


class TickLock:
    """Keeps two ticks of one project folder apart."""

    def __init__(self, project_root: Path) -> None:
        self.file = project_root / ".rocky" / "tick.lock"
        self._heartbeat = self.file.with_name("tick.lock.heartbeat")
        self._lock = FileLock(self.file)

    @contextmanager
    def taken(self) -> Iterator[LockState]:
        """Try to take the lock. Yield FREE if it is now ours, and otherwise HELD or WEDGED."""
        try:
            try:
                self._lock.acquire(timeout=_GRACE_SECONDS)
                self._heartbeat.touch()
                found = LockState.FREE
            except Timeout:
                found = _state_of_holder(self._age())
            except OSError as error:
                raise self._unusable(error) from None
            yield found
        finally:
            self._lock.release()

    def beat(self) -> None:
        """Touch the heartbeat, unless this tick overrode a wedged one, which would look alive."""
        if self._lock.is_locked:
            with suppress(OSError):
                self._heartbeat.touch()

    def status(self) -> LockStatus:
        age = self._age()
        try:
            if self.file.exists():
                with FileLock(self.file).acquire(blocking=False):
                    state = LockState.FREE
            else:
                state = LockState.NEVER if age is None else LockState.FREE
        except Timeout:
            state = _state_of_holder(age)
        except OSError as error:
            raise self._unusable(error) from None
        return LockStatus(state=state, heartbeat_age_seconds=age)

    def _age(self) -> int | None:
        try:
            return max(0, int(time.time() - self._heartbeat.stat().st_mtime))
        except OSError:
            return None

    def _unusable(self, error: OSError) -> RockyError:
        return RockyError(
            f"cannot lock {self.file}: {error.strerror}",
            hint="let this user write to the project's .rocky folder",
        )


def _state_of_holder(age: int | None) -> LockState:
    return LockState.WEDGED if (age or 0) >= STALE_SECONDS else LockState.HELD


class RunLock:
    """Shows whether a run is alive after the tick that started it was killed.

    The child inherits the lock on a file, and the system frees that when the child ends. A process
    id would not do: it is used again, and means nothing in another container.
    """

    def __init__(self, project_root: Path, submission_id: str) -> None:
        self._file = project_root / ".rocky" / "submissions" / Path(submission_id).name
        # A file object, so that the lock goes with it if the claim fails to commit.
        self._held: IO[bytes] | None = None

    @property
    def descriptors(self) -> tuple[int, ...]:
        return (self._held.fileno(),) if self._held else ()

    def hold(self) -> None:
        if sys.platform == "win32":
            return
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._held = self._file.open("wb")
            fcntl.flock(self._held, fcntl.LOCK_EX)
        except OSError as error:
            raise RockyError(
                f"cannot write {self._file}: {error.strerror}",
                hint="let this user write to the project's .rocky folder",
            ) from None

    def release(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def remove(self) -> None:
        self.release()
        with suppress(OSError):
            self._file.unlink()

    def is_alive(self) -> bool | None:
        """Return whether the run is alive, or None if another machine or folder started it."""
        if sys.platform == "win32":
            return None
        try:
            with self._file.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return None
        return False
