"""Whether the schedules are valid, and the scheduler is neither stuck nor silent."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from rocky_engine.features.scheduling.claiming import is_silent
from rocky_engine.features.scheduling.config import schedule_defaults
from rocky_engine.features.scheduling.locks import LockState
from rocky_engine.features.scheduling.spool import Spool, SpoolError
from rocky_engine.features.scheduling.status import PipelineScheduleStatus, schedule_status
from rocky_engine.features.scheduling.stores import SchedulerScope
from rocky_engine.health import Health, HealthFinding
from rocky_engine.moments import spelled

# How often a timer calls `rocky tick` is not known here.
_LATE = timedelta(minutes=15)
_SILENT = timedelta(days=1)
_HUNG = timedelta(hours=6)
_WAITING = "a tick is going, and runs one pipeline at a time; check that its run does not hang"
_START_ONE = "check the timer that calls `rocky tick`, or that `rocky serve --scheduler` is running"


def check_scheduler(scope: SchedulerScope) -> Iterator[HealthFinding]:
    schedule_defaults(scope.project)
    status = schedule_status(scope)
    lock = status.tick_lock
    if lock.state is LockState.WEDGED:
        yield HealthFinding(
            Health.CRITICAL,
            f"a tick is stuck: it has been silent for {spelled(lock.heartbeat_age_seconds or 0)}",
            "end the process that holds .rocky/tick.lock",
        )
    if not status.pipelines:
        yield HealthFinding(Health.HEALTHY, "nothing to check: no pipeline has a schedule")
    for pipeline in status.pipelines:
        yield from _pipeline(pipeline, status.now, is_ticking=lock.state is LockState.HELD)
    yield from _spool(scope.spool)


def _pipeline(
    status: PipelineScheduleStatus, now: datetime, *, is_ticking: bool
) -> Iterator[HealthFinding]:
    name, evaluated = status.pipeline, status.last_evaluated_at
    if status.config_error:
        message, _, hint = status.config_error.partition("\n  hint: ")
        yield HealthFinding(Health.CRITICAL, f"'{name}' never runs: {message}", hint or None)
        return
    if status.paused:
        resume = f"`rocky state schedule resume {name}` releases it"
        yield HealthFinding(Health.WARNING, f"the schedule of '{name}' is paused", resume)
    if (claim := status.in_flight) and is_silent(claim):
        yield HealthFinding(
            Health.WARNING,
            f"the tick that ran '{name}' on {claim.hostname} has been silent for "
            f"{_age(claim.heartbeat_at, now)}",
            "the next tick takes over once that run has ended; stop the run if it hangs",
        )
    elif claim and now - claim.claimed_at > _HUNG:
        message = f"the run of '{name}' has gone on for {_age(claim.claimed_at, now)}"
        yield HealthFinding(
            Health.WARNING, message, "if it hangs, stop it and set `timeout_minutes`"
        )
    if failures := status.consecutive_failures:
        yield HealthFinding(
            Health.WARNING,
            f"the last scheduled run of '{name}' failed ({failures} in a row)",
            f"`rocky run --pipeline {name}` shows why",
        )
    elif status.is_partial:
        message = f"the last scheduled run of '{name}' built only part of it"
        yield HealthFinding(Health.WARNING, message, f"`rocky run --pipeline {name}` shows why")

    if not status.enabled:
        yield HealthFinding(Health.HEALTHY, f"the schedule of '{name}' is disabled")
    elif evaluated is None:
        yield HealthFinding(Health.HEALTHY, f"'{name}' has a schedule, for Dagster or a first tick")
    elif evaluated > now + _LATE:
        message = f"'{name}' was evaluated as of {evaluated:%Y-%m-%d %H:%M} UTC, which is to come"
        yield HealthFinding(
            Health.WARNING, message, "check the clock; preview with `tick --dry-run`"
        )
    elif status.in_flight:
        yield HealthFinding(Health.HEALTHY, f"'{name}' is being run by a tick")
    elif status.next_fire_at and now - status.next_fire_at > _LATE:
        message = f"the cron of '{name}' is overdue by {_age(status.next_fire_at, now)}"
        yield HealthFinding(Health.WARNING, message, _WAITING if is_ticking else _START_ONE)
    elif (status.after or status.freshness_budget_seconds) and now - evaluated > _SILENT:
        message = f"no tick has evaluated '{name}' for {_age(evaluated, now)}"
        yield HealthFinding(Health.WARNING, message, _WAITING if is_ticking else _START_ONE)
    else:
        yield HealthFinding(Health.HEALTHY, f"'{name}' was evaluated {_age(evaluated, now)} ago")


def _spool(spool: Spool) -> Iterator[HealthFinding]:
    try:
        listing = spool.read()
    except SpoolError as error:
        yield HealthFinding.of(error)
        return
    if lost := len(listing.bad) + listing.corrupt:
        message = f"webhook demands that are unreadable or corrupt, and have not run: {lost}"
        yield HealthFinding(Health.WARNING, message, f"inspect and delete them in {spool.folder}")
    now = datetime.now(UTC)
    for oldest in (entry.delivery for entry in listing.entries[:1]):
        if now - oldest.received_at > _LATE:
            waited = _age(oldest.received_at, now)
            message = f"a webhook demand for {oldest.pipeline!r} has waited for {waited}"
            yield HealthFinding(
                Health.WARNING, message, "`rocky tick --dry-run` says what holds it"
            )


def _age(moment: datetime, now: datetime) -> str:
    return spelled(max(0, int((now - moment).total_seconds())))
