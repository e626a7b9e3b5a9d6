"""Ticks again and again, in one process."""

from collections.abc import Callable

from rocky_engine.errors import RockyError
from rocky_engine.features.scheduling.due.demand import DemandReason
from rocky_engine.features.scheduling.tick.shutdown import Shutdown
from rocky_engine.features.scheduling.tick.site import SchedulerScope
from rocky_engine.features.scheduling.tick.tick import tick


def keep_ticking(
    site: SchedulerScope, interval_seconds: float, shutdown: Shutdown, log: Callable[[str], None]
) -> None:
    """Until `shutdown` is requested. What holds a run back is logged when it begins to."""
    known: list[str] = []
    while not shutdown.is_requested:
        try:
            notes = _one_tick(site, shutdown, log)
        except RockyError as error:
            notes = [f"error: nothing runs until this is corrected: {error}"]
        for note in notes:
            if note not in known:
                log(note)
        known = notes
        shutdown.sleep(interval_seconds)


def _one_tick(site: SchedulerScope, shutdown: Shutdown, log: Callable[[str], None]) -> list[str]:
    # A run reads the file as it is now. One that is bound to fail must not use up its demand.
    current = site.reread()
    report = tick(site, shutdown, log, declared=current.pipelines)
    for run in report.executed:
        log(f"{run.pipeline} ended: {run.outcome} (exit code {run.exit_code})")
    notes = [
        f"{each.pipeline or 'tick'}: {each.reason}: {each.message}"
        for each in report.skipped
        if each.reason is not DemandReason.NOT_DUE
    ]
    if current.config_hash != site.project.config_hash:
        notes.append(f"warning: {current.file} has changed; the schedules stay until a restart")
    return notes
