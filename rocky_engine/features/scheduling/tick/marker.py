"""Tells whether a run is alive after the tick that started it was killed.

The child inherits the lock on a file, and the system frees that when the child ends. A process id
would not do: it is used again, and means nothing in another container.
"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from rocky_engine.errors import RockyError

if sys.platform != "win32":
    import fcntl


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
