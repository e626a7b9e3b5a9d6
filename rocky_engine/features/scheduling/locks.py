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

# Long enough for one who only looks to let go, and for a new holder's first heartbeat.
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
    def __init__(self, project_root: Path) -> None:
        self.file = project_root / ".rocky" / "tick.lock"
        self._heartbeat = self.file.with_name("tick.lock.heartbeat")
        self._lock = FileLock(self.file)

    @contextmanager
    def taken(self) -> Iterator[LockState]:
        """Gives what it found: FREE, and then the lock is ours, HELD or WEDGED."""
        try:
            try:
                self._lock.acquire(timeout=_GRACE_SECONDS)
                self._heartbeat.touch()
                found = LockState.FREE
            except Timeout:
                found = _of_holder(self._age())
            except OSError as error:
                raise self._unusable(error) from None
            yield found
        finally:
            self._lock.release()

    def beat(self) -> None:
        """One that overrode a wedged tick must not make that look alive."""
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
            state = _of_holder(age)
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


def _of_holder(age: int | None) -> LockState:
    return LockState.WEDGED if (age or 0) >= STALE_SECONDS else LockState.HELD


class Marker:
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

    def let_go(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def remove(self) -> None:
        self.let_go()
        with suppress(OSError):
            self._file.unlink()

    def is_alive(self) -> bool | None:
        """None if it was started from another machine or folder."""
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
