"""Keeps two ticks of one project folder apart. Across machines, the store's claims do."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from filelock import FileLock, Timeout

from rocky_engine.documents import Value
from rocky_engine.errors import RockyError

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
