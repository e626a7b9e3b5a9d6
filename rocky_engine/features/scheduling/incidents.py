"""Follows the ledger for budget breaches, quality alerts and runs that died."""

import socket
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.locks import is_locked
from rocky_engine.documents import Value
from rocky_engine.features.reports.alerts import BASELINE_BUILDS, Alert, recorded_alerts
from rocky_engine.loaders.load import bare_manifest, load_models
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.placement.destination import redirection_for
from rocky_engine.state.address import PostgresUrl, StoreAddress
from rocky_engine.state.feed import Deployment, Feed, FeedCursor
from rocky_engine.state.leases import is_held, lease_names
from rocky_engine.state.records import RunRecord
from rocky_engine.state.snapshots import QualitySnapshot, quality_history
from rocky_engine.state.store import Store, StoreAbsent, read_store

_PAGE = 500
_GIVEN_UP_KEPT = 20


class Incident(Value):
    """A budget breach, a quality alert, or a run that never recorded how it ended."""

    kind: Literal["budget_breach", "quality_alert", "unrecorded_run"]
    severity: Literal["warning", "critical"]
    message: str
    run_id: str
    dagster_run_id: str | None = None
    model: str | None = None  # None if it concerns a whole run
    column: str | None = None
    is_repeat: bool = False  # the model's previous build drew the same quality alert


class IncidentCursor(Value):
    """How far the sensor has read the ledger."""

    runs: FeedCursor
    snapshots: FeedCursor
    running: tuple[str, ...] = ()  # the cursor has passed them, but they have not ended
    given_up: tuple[str, ...] = ()  # reported as unrecorded; one may end after all


def incidents_after(
    pipeline: Pipeline, target: str | None, state_path: StoreAddress, cursor: IncidentCursor | None
) -> tuple[IncidentCursor, list[Incident]]:
    """Return the new cursor and the incidents since the old one.

    Without a cursor it starts at the end, because old incidents are not worth an alarm.
    """
    empty = IncidentCursor(runs=FeedCursor.now(), snapshots=FeedCursor.now())
    try:
        with read_store(state_path) as store:
            feed = Feed(store, Deployment(pipeline.name, target))
            cursor = cursor or _end(feed, pipeline)
            cursor, of_runs = _run_incidents(
                feed, cursor, partial(_is_dead, feed, pipeline, target, state_path)
            )
            snapshots = feed.snapshots_after(cursor.snapshots, _PAGE)
            alerts = [
                a for _, model, snapshot in snapshots for a in _alerts(store, feed, model, snapshot)
            ]
    except StoreAbsent:
        return cursor or empty, []
    if snapshots:
        cursor = cursor.model_copy(update={"snapshots": snapshots[-1][0]})
    return cursor, of_runs + alerts


def _end(feed: Feed, pipeline: Pipeline) -> IncidentCursor:
    runs, snapshots = feed.end_of_runs(), feed.end_of_snapshots()
    going = feed.unfinished_runs(_PAGE, since=_in_flight_cutoff(pipeline))
    return IncidentCursor(
        runs=runs, snapshots=snapshots, running=tuple(run.run_id for run in going)
    )


def _run_incidents(
    feed: Feed, cursor: IncidentCursor, is_dead: Callable[[RunRecord], bool]
) -> tuple[IncidentCursor, list[Incident]]:
    started = feed.runs_after(cursor.runs, _PAGE)
    run_ids = [*cursor.given_up, *cursor.running, *(run.run_id for _, run in started)]
    unfinished = (run for run in feed.runs_among(run_ids) if run.status is None)
    dead = {run.run_id for run in unfinished if is_dead(run)}
    found: list[Incident] = []
    running: list[str] = []
    given_up: list[str] = []
    # Read again: a run that ended and let go of its lock just now is not dead.
    for run in feed.runs_among(run_ids):
        if run.status:
            found += _breaches(run)
        elif run.run_id in cursor.given_up:
            given_up.append(run.run_id)
        elif run.run_id in dead:
            given_up.append(run.run_id)
            found.append(_unrecorded(run))
        else:
            running.append(run.run_id)
    moved = IncidentCursor(
        runs=started[-1][0] if started else cursor.runs,
        snapshots=cursor.snapshots,
        running=tuple(running),
        given_up=tuple(given_up[-_GIVEN_UP_KEPT:]),
    )
    return moved, found


def _is_dead(
    feed: Feed, pipeline: Pipeline, target: str | None, state_path: StoreAddress, run: RunRecord
) -> bool:
    """Return whether an unfinished run has died. A live one holds the warehouse's lock."""
    if run.started_at < _in_flight_cutoff(pipeline):
        return True
    if not pipeline.adapter.can(Capability.EXCLUSIVE_ACCESS):
        # Locks beside a SQLite store are files, and PostgreSQL's show on every machine.
        is_visible = isinstance(state_path, PostgresUrl) or run.hostname == socket.gethostname()
        return is_visible and _is_idle(pipeline, target, state_path)
    database = pipeline.adapter.database
    if database is None:
        return False
    # Another machine's lock may be on a disk that this one does not see.
    is_local = run.hostname == socket.gethostname() and database.exists()
    return (is_local and not is_locked(database)) or feed.is_overtaken(run)


def _is_idle(pipeline: Pipeline, target: str | None, state_path: StoreAddress) -> bool:
    """Return whether no run holds a lease on the pipeline's schemas.

    Runs on a server lock only their own schemas, so a later run says nothing of an earlier one.
    """
    files, redirect = (
        load_models(pipeline),
        redirection_for(bare_manifest(pipeline), target).redirect,
    )
    tables = [redirect(model.target) for model in files.models]
    return not files.errors and not is_held(state_path, lease_names(pipeline.adapter, tables))


def _in_flight_cutoff(pipeline: Pipeline) -> datetime:
    """Return the start time before which an unfinished run is taken for dead."""
    hours = pipeline.project.config.state.idempotency.in_flight_ttl_hours
    return datetime.now(UTC) - timedelta(hours=min(hours, 24 * 365 * 1000))


def _breaches(run: RunRecord) -> Iterator[Incident]:
    for breach in run.budget_breaches:
        yield Incident(
            kind="budget_breach",
            severity="critical" if breach.on_breach == "error" else "warning",
            message=str(breach).removeprefix("budget_breach: "),
            run_id=run.run_id,
            dagster_run_id=run.dagster_run_id,
            model=breach.model,
        )


def _unrecorded(run: RunRecord) -> Incident:
    return Incident(
        kind="unrecorded_run",
        severity="critical",
        message=f"run {run.run_id} started on {run.hostname} and never recorded its end: it was "
        "killed, or lost the state store. Run its models again",
        run_id=run.run_id,
        dagster_run_id=run.dagster_run_id,
    )


def _alerts(store: Store, feed: Feed, model: str, snapshot: QualitySnapshot) -> Iterator[Incident]:
    until = snapshot.taken_at - timedelta(microseconds=1)
    earlier = quality_history(store, model, BASELINE_BUILDS + 1, until)
    before = (
        {_alert_key(alert) for alert in recorded_alerts(store, model, earlier)}
        if earlier
        else set()
    )
    for alert in recorded_alerts(store, model, [snapshot, *earlier]):
        entry = feed.production_table(model, [snapshot.run_id])
        name = entry.execution.model_name if entry else model
        where = f"model {name}, column {alert.column}" if alert.column else f"model {name}"
        yield Incident(
            kind="quality_alert",
            severity=alert.severity,
            message=f"{where}: {alert.message}",
            run_id=snapshot.run_id,
            dagster_run_id=entry.run.dagster_run_id if entry else None,
            model=name,
            column=alert.column,
            is_repeat=_alert_key(alert) in before,
        )


def _alert_key(alert: Alert) -> object:
    return alert.type, alert.column, alert.severity
