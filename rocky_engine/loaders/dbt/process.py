"""Calls a function in a process of its own, in a dbt project's folder.

dbt changes the working directory and the environment, keeps global state, prints to standard
output and allows one command at a time. None of that may reach a terminal's result or Dagster.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, TypeVar

from rocky_engine.adapters.interruption import STOP_SIGNALS
from rocky_engine.errors import ProjectError, RockyError

T = TypeVar("T")
Send = Callable[[Any], None]

_POLL_SECONDS = 0.1
_SECONDS_TO_STOP = 20  # dbt can cancel SQL, but not a Python model
# These name paths, which the user meant from where the command was typed.
_PATH_VARIABLES = ("PROFILES_DIR", "STATE", "DEFER_STATE")

# Set in dbt's process. A database's driver may turn the `KeyboardInterrupt` into its own error.
interrupted = threading.Event()
_is_serving = threading.Event()


def call(
    work: Callable[[Send], T],
    folder: Path,
    receive: Send = lambda message: None,
    cancel: threading.Event | None = None,
) -> T:
    """Return what `work` gives there. `receive` gets what it sends, and its log goes to ours.

    `cancel`, or the end of this process, interrupts it as Ctrl-C would.
    """
    if not (find_spec("dbt") and find_spec("dbt.cli")):
        raise ProjectError(
            f"{folder} is a dbt project, and dbt is not installed beside Rocky",
            hint="run: pip install 'rocky-dagster[dbt]'",
        )
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        cwd=folder,
        env=environment(),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
    ) as child:
        assert child.stdin and child.stdout and child.stderr
        done = threading.Event()
        threads = [
            threading.Thread(target=_relay_log, args=[child.stderr]),
            threading.Thread(target=_close_on, args=[child.stdin, cancel or done, done]),
        ]
        pickle.dump(work, child.stdin)
        child.stdin.flush()
        for thread in threads:
            thread.start()
        try:
            result: T = _answer(child.stdout, receive)
            return result
        finally:
            done.set()
            child.stdout.read()  # it must not be left waiting to send
            for thread in threads:
                thread.join()


def environment() -> dict[str, str]:
    """Return the variables that dbt's process starts with."""
    names = (prefix + name for prefix in ("DBT_", "DBT_ENGINE_") for name in _PATH_VARIABLES)
    paths = {name: str(Path(os.environ[name]).absolute()) for name in names if os.environ.get(name)}
    colors = {} if sys.stderr.isatty() else {"DBT_USE_COLORS": "false"}
    python = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
    return {**colors, **os.environ, **paths, **python}


def keep_loaded() -> None:
    """Have the search for garbage pass over all that exists now, if this is dbt's own process."""
    if _is_serving.is_set():
        gc.freeze()


def _answer(stream: IO[bytes], receive: Send) -> Any:
    while True:
        try:
            kind, value = pickle.load(stream)
        except (EOFError, pickle.UnpicklingError):
            raise RockyError(
                "the process that runs dbt ended without a result",
                hint="it may have been killed for lack of memory; run again",
            ) from None
        if kind == "result":
            return value
        if kind == "message":
            receive(value)
        elif kind == "fault":
            raise RuntimeError(f"the process that runs dbt failed:\n{value}")
        else:
            # Errors take differing arguments, so one is put together from its fields.
            error = value[0].__new__(value[0], *value[1])
            vars(error).update(value[2])
            raise error


def _relay_log(stream: IO[bytes]) -> None:
    for line in stream:
        with suppress(OSError, ValueError):
            sys.stderr.write(line.decode(errors="replace"))


def _close_on(stream: IO[bytes], cancel: threading.Event, done: threading.Event) -> None:
    while not (done.wait(_POLL_SECONDS) or cancel.is_set()):
        pass
    with suppress(OSError):
        stream.close()


def _error(error: RockyError) -> tuple[str, Any]:
    return "error", (type(error), error.args, vars(error))


def _serve() -> None:
    answers, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)
    gc.set_threshold(500_000)  # at the default, a fifth of dbt's time goes into finding garbage
    _is_serving.set()
    work = pickle.load(sys.stdin.buffer)

    def send(kind: str, value: Any) -> None:
        with lock, suppress(OSError):
            answers.write(pickle.dumps((kind, value)))
            answers.flush()

    def interrupt_at_end_of_input() -> None:
        os.read(0, 1)
        if not finished.is_set():
            os.kill(os.getpid(), signal.SIGINT)
        if not finished.wait(_SECONDS_TO_STOP):
            with suppress(OSError):
                os.write(
                    2, f"dbt has not stopped in {_SECONDS_TO_STOP} s, so it is ended\n".encode()
                )
            send(*_error(RockyError("dbt was interrupted")))
            os._exit(1)

    def interrupt_once(*_: object) -> None:
        """A second would cut short the recording of what was built."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        if not finished.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    finished = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt_once)
    threading.Thread(target=interrupt_at_end_of_input, daemon=True).start()
    answer: tuple[str, Any]
    try:
        answer = ("result", work(lambda message: send("message", message)))
    except (Exception, KeyboardInterrupt) as error:
        if interrupted.is_set():
            answer = _error(RockyError("dbt was interrupted"))
        elif isinstance(error, RockyError):
            answer = _error(error)
        else:
            answer = ("fault", traceback.format_exc())
    finished.set()
    send(*answer)
    gc.freeze()  # or the interpreter looks once more as it exits
