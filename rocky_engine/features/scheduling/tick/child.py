"""One `rocky run`, in a process of its own."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable

from rocky_engine.features.scheduling.due.demand import DemandSource
from rocky_engine.features.scheduling.tick.handover import secrets_for_child
from rocky_engine.features.scheduling.tick.marker import Marker
from rocky_engine.features.scheduling.tick.shutdown import POLL_SECONDS, Shutdown
from rocky_engine.loaders.project import Project
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.claims import Claim
from rocky_engine.state.records import Trigger

_HEARTBEAT_SECONDS = 15
_KILL_AFTER_SECONDS = 60
_MINUTE = 60
# With the scheduler's own idempotency key, every run after the first would do nothing.
_NOT_INHERITED = ("ROCKY_IDEMPOTENCY_KEY", "ROCKY_SERVE_TOKEN", "ROCKY_WEBHOOK_SECRET")


def command_line(project: Project, store: StoreAddress, pipeline: str) -> list[str]:
    # -P: a Python file in the working directory must not stand in for a library.
    rocky = [sys.executable, "-P", "-m", "rocky_engine.cli.main"]
    where = ["-c", str(project.root / project.file), "--state-path", str(store)]
    return [*rocky, *where, "run", "--pipeline", pipeline, "--output", "json"]


def environment(store: StoreAddress, claim: Claim) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    variables |= {"ROCKY_RUN_TRIGGER": Trigger.SCHEDULE, "ROCKY_SUBMISSION_ID": claim.submission_id}
    if claim.source == DemandSource.WEBHOOK:
        variables |= {"ROCKY_RUN_TRIGGER": Trigger.WEBHOOK, "ROCKY_SESSION_SOURCE": "http_api"}
    return variables | secrets_for_child(store)


def run_child(
    project: Project,
    store: StoreAddress,
    claim: Claim,
    marker: Marker,
    *,
    timeout_minutes: int,
    shutdown: Shutdown,
    beat: Callable[[], None],
    log: Callable[[str], None],
) -> int:
    """Gives its exit code. Its messages go to this process's standard error."""
    name = claim.pipeline
    try:
        child = subprocess.Popen(
            command_line(project, store, name),
            env=environment(store, claim),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # a pipe would break if this process were killed
            pass_fds=marker.descriptors,
            start_new_session=True,  # or Ctrl-C would reach it before it has had time to end
        )
    except OSError as error:
        log(f"error: cannot start the run of {name}: {error.strerror}")
        return 1
    finally:
        marker.let_go()

    started = beaten = time.monotonic()
    limit, kill_at, is_draining = timeout_minutes * _MINUTE or math.inf, math.inf, False
    while child.poll() is None:
        now = time.monotonic()
        if shutdown.is_requested and not is_draining:
            is_draining = True
            wait = f"waiting up to {shutdown.drain_seconds:g} s for the run of {name}"
            log(f"{wait}; signal again to stop it now")
        if now >= kill_at:
            child.kill()
        elif kill_at == math.inf and (shutdown.is_overdue or now - started >= limit):
            cause = "to shut down" if shutdown.is_overdue else f"after {timeout_minutes} min"
            log(f"stopping the run of {name} {cause}")
            child.terminate()
            kill_at = now + _KILL_AFTER_SECONDS
        if now - beaten >= _HEARTBEAT_SECONDS:
            beat()
            beaten = time.monotonic()
        time.sleep(POLL_SECONDS)
    return child.returncode
