"""Deletes old history. Baselines, branches and the schema cache are never swept."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, Table, and_, exists, or_, select

from rocky_engine.errors import StateError
from rocky_engine.state import tables
from rocky_engine.state.config import Idempotency, Retention
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.statements import COMPLETED
from rocky_engine.state.store import Store
from rocky_engine.state.tables import executions, recipes, runs
from rocky_engine.stopwatch import Stopwatch

# Other runs wait while a transaction lasts, so a backlog goes in several.
_RUNS_AT_ONCE = 50


@dataclass(frozen=True)
class Tally:
    deleted: int = 0
    kept: int = 0


@dataclass(frozen=True)
class Swept:
    history: Tally = Tally()
    lineage: Tally = Tally()
    audit: Tally = Tally()
    duration_ms: int = 0


def sweep_if_due(
    store: Store, config: Retention, idempotency: Idempotency | None = None
) -> str | None:
    """Sweep at the end of a run, and return a warning if there is one. It never fails the run."""
    try:
        if not config.applies_to or not _claim_sweep(store, config.sweep_interval_seconds):
            return None
        took = sweep(store, config, idempotency).duration_ms
    except StateError as error:
        return f"old history was not swept: {error}"
    if took <= config.sweep_budget_ms:
        return None
    return (
        f"sweeping old history took {took} ms, over `sweep_budget_ms` ({config.sweep_budget_ms}); "
        "raise that under [state.retention], or run `rocky state retention sweep` between runs"
    )


def sweep(
    store: Store, config: Retention, idempotency: Idempotency | None, *, dry_run: bool = False
) -> Swept:
    """Delete old history, and return the counts.

    Without `idempotency` there is no telling which keys have expired, so runs with a key stay.
    """
    watch = Stopwatch()
    expired = _expired_runs(store, config, idempotency) if "history" in config.applies_to else []
    history = Tally(len(expired), store.count(runs) - len(expired))
    if expired and not dry_run:
        _delete_runs(store, expired)
    lineage = _sweep_snapshots(store, tables.dag_snapshots, "lineage", config, dry_run)
    audit = _sweep_snapshots(store, tables.quality_snapshots, "audit", config, dry_run)
    return Swept(history, lineage, audit, watch.ms)


def _claim_sweep(store: Store, interval: int) -> bool:
    """Return whether a sweep is due, and record it at once so that no other run sweeps too."""
    with store.transaction() as connection:
        last, now = connection.scalar(select(tables.identity.c.swept_at)), datetime.now(UTC)
        # A time in the future is a wrong clock's, and must not put sweeps off until then.
        if last and 0 <= (now - last).total_seconds() < interval:
            return False
        connection.execute(tables.identity.update().values(swept_at=now))
        return True


def _ago(hours: int) -> datetime:
    # "Forever" is often written as a number that reaches back before the calendar starts.
    return datetime.now(UTC) - timedelta(hours=min(hours, 24 * 365 * 1000))


def _outside_policy(table: Table, time_column: str, config: Retention) -> ColumnElement[bool]:
    newest = select(table.c.id).order_by(table.c.id.desc()).limit(config.min_runs_kept)
    old = table.c[time_column] < _ago(24 * config.max_age_days)
    return and_(old, table.c.id.not_in(newest.correlate(None)))


def _sweep_snapshots(
    store: Store, table: Table, domain: str, config: Retention, dry_run: bool
) -> Tally:
    total = store.count(table)
    if domain not in config.applies_to:
        return Tally(0, total)
    expired = _outside_policy(table, "taken_at", config)
    if dry_run:
        deleted = store.count(table, expired)
    else:
        with store.transaction() as connection:
            deleted = connection.execute(table.delete().where(expired)).rowcount
    return Tally(deleted, total - deleted)


def _expired_runs(store: Store, config: Retention, idempotency: Idempotency | None) -> list[str]:
    expired = and_(
        _outside_policy(runs, "started_at", config),
        _is_over(idempotency or Idempotency()),
        _holds_no_key(idempotency),
    )
    with store.transaction() as connection:
        old = connection.execute(select(runs.c.run_id, runs.c.pipeline).where(expired)).all()
        of_those = executions.c.run.in_(select(runs.c.id).where(expired))
        models = connection.scalars(select(executions.c.model_key).where(of_those).distinct()).all()
    # Keep the runs that defer would look up, so that a sweep never changes what it reads.
    # A run that ends meanwhile can only point it at newer ones.
    ledger = Ledger(store)
    needed = {entry.run.run_id for entry in map(ledger.production_table, models) if entry}
    pipelines = {pipeline for _, pipeline in old}
    needed |= {run.run_id for run in map(ledger.newest_production_run, pipelines) if run}
    return [run_id for run_id, _ in old if run_id not in needed]


def _is_over(idempotency: Idempotency) -> ColumnElement[bool]:
    """Return the condition that a run has ended, or is old and a later run has had its lock."""
    later = runs.alias("later")
    overtaken = exists().where(
        later.c.id > runs.c.id,
        later.c.status.in_(COMPLETED),
        later.c.pipeline == runs.c.pipeline,
        later.c.target.is_not_distinct_from(runs.c.target),
    )
    old = runs.c.started_at < _ago(idempotency.in_flight_ttl_hours)
    return or_(runs.c.status.is_not(None), and_(old, overtaken))


def _holds_no_key(idempotency: Idempotency | None) -> ColumnElement[bool]:
    keyless = runs.c.idempotency_key.is_(None)
    if idempotency is None:
        return keyless
    return or_(keyless, runs.c.started_at < _ago(24 * idempotency.retention_days))


def _delete_runs(store: Store, run_ids: list[str]) -> None:
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        chosen = runs.c.run_id.in_(run_ids[start : start + _RUNS_AT_ONCE])
        of_those = executions.c.run.in_(select(runs.c.id).where(chosen))
        with store.transaction() as connection:
            connection.execute(executions.delete().where(of_those))
            connection.execute(runs.delete().where(chosen))
    used = exists().where(executions.c.recipe_hash == recipes.c.recipe_hash)
    with store.transaction() as connection:
        connection.execute(recipes.delete().where(~used))
