"""Under `dagster dev`, reloads the code location when one of its files is saved.

That command starts a lasting proxy for each location, and the proxy a process that loads the
definitions. Each load notes its files in a folder beside the proxy's socket. The watcher is a
process of its own, so that it outlives a load that fails, and it ends with the proxy.
"""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from rocky_dagster import internals
from rocky_dagster.watched import Files, Folder, scan
from rocky_engine import api

_POLL_SECONDS = 0.5
_PROXY = re.compile(r" code-server start .*?--socket (\S.*?)(?: -|\s*$)")
_WATCHER = (
    "import sys; sys.path.append(sys.argv[1]); from rocky_dagster.reloading import Proxy; "
    "Proxy(int(sys.argv[2]), sys.argv[3]).watch()"
)


class _Note(api.Value):
    """Some folders, and their files as a load found them."""

    folders: tuple[Folder, ...]
    files: Files


_noted_here: dict[str, _Note] = {}


@dataclass(frozen=True)
class Proxy:
    pid: int
    socket: str

    @property
    def notes(self) -> Path:
        return Path(f"{self.socket}.rocky")

    def watch(self) -> None:
        """Reload after each change, until the proxy ends. It returns at once beside another."""
        with suppress(Timeout, KeyboardInterrupt), FileLock(self.notes / "lock", timeout=0):
            try:
                self._follow()
            finally:
                shutil.rmtree(self.notes, ignore_errors=True)

    def _follow(self) -> None:
        before = reloaded = None
        while self._is_running():
            began = time.monotonic()
            notes = [_Note.model_validate_json(p.read_bytes()) for p in self.notes.glob("*.json")]
            scans = [scan(note.folders) for note in notes]
            now = {path: stamp for files in scans for path, stamp in files.items()}
            has_changed = any(files != note.files for files, note in zip(scans, notes, strict=True))
            # A large folder is looked at less often.
            pause = max(_POLL_SECONDS, 20 * (time.monotonic() - began))
            # It waits for a pause in the saving. A load that fails early leaves the old notes.
            if has_changed and now == before and now != reloaded:
                reloaded = now
                if problem := internals.reload_code(self.socket):
                    print(f"rocky: cannot reload the code location: {problem}", file=sys.stderr)
            before = now
            time.sleep(pause)

    def _is_running(self) -> bool:
        try:
            os.kill(self.pid, 0)
        except OSError:
            return False
        return Path(self.socket).exists()


def watch(folders: Iterable[Folder]) -> None:
    """Reload when a file in these changes. It does nothing unless `dagster dev` is loading us."""
    if (proxy := _proxy()) is None:
        return
    wanted = tuple(sorted(set(folders), key=repr))
    name, note = api.digest(repr(wanted))[:16], _Note(folders=wanted, files=scan(wanted))
    if name in _noted_here:
        return
    try:
        proxy.notes.mkdir(mode=0o700, exist_ok=True)
        draft = proxy.notes / f"{name}.{os.getpid()}"
        draft.write_text(note.model_dump_json(), encoding="utf-8")
        draft.replace(proxy.notes / f"{name}.json")
        if not _noted_here:
            _start_watcher(proxy)
    except OSError as error:
        dg.get_dagster_logger().warning(f"saving a file will not reload the definitions: {error}")
    else:
        _noted_here[name] = note


def is_pending() -> bool:
    """Return whether a file was saved since this process loaded it, so that a reload is near."""
    return any(scan(note.folders) != note.files for note in _noted_here.values())


def _start_watcher(proxy: Proxy) -> None:
    with suppress(Timeout):
        with FileLock(proxy.notes / "lock", timeout=0):
            pass  # nobody is watching yet
        arguments = [str(Path(__file__).parents[1]), str(proxy.pid), proxy.socket]
        subprocess.Popen([sys.executable, "-c", _WATCHER, *arguments], stdin=subprocess.DEVNULL)


@cache
def _proxy() -> Proxy | None:
    """Return the proxy that started this process. A run's processes have other parents."""
    is_wanted = internals.is_dagster_dev() and os.getenv("ROCKY_DEV_RELOAD") != "0"
    if not is_wanted or os.name != "posix" or multiprocessing.parent_process():
        return None
    match = _PROXY.search(_command_of(os.getppid()))
    return Proxy(os.getppid(), match[1]) if match else None


def _command_of(pid: int) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).replace("\0", " ")
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(pid)], text=True)
    return ""
