"""One build: the strategy's statements, the stamp, and the checks that come before publishing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import Stamp
from rocky_engine.adapters.interface import DraftKind, Session
from rocky_engine.model.strategy import (
    ContentAddressed,
    DeleteInsert,
    DynamicTable,
    FullRefresh,
    MaterializedView,
    Merge,
    SeedLoad,
    Snapshot,
    Strategy,
    TimeInterval,
    View,
)
from rocky_engine.sql.names import TableName
from rocky_engine.strategies import incremental, merge, snapshot, time_interval
from rocky_engine.strategies.drift import follow_source
from rocky_engine.strategies.job import BatchDone, DriftAction, Job, Written


@dataclass(frozen=True)
class Built:
    stamp: Stamp
    rows: int | None  # None for a view
    rows_affected: int | None  # None for a view, and where the batches tell
    settled: bool = True
    output_hash: str | None = None  # of a Delta table's files
    bytes_written: int | None = None
    drift: tuple[DriftAction, ...] | None = None  # None where it was not looked for


def build(
    session: Session,
    job: Job,
    strategy: Strategy,
    stamp: Stamp,
    restore_from: TableName | None = None,
) -> Built:
    """A job that has to be verified writes a draft, all of which is published or none.

    The rows of `restore_from` replace the table's own before the strategy begins.
    """
    if strategy.keeps_rows and not job.starts_afresh:
        session.require_visible(job.table)
    if job.verify is None:
        return _write(session, job, strategy, stamp, restore_from)
    if isinstance(strategy, SeedLoad) and not session.can(Capability.TRANSACTIONS):
        # Its hooks name the real table and may write others, so a draft cannot be published.
        with rehearsed(session, job, strategy, stamp) as draft:
            job.verify(draft)
        return _write(session, job, strategy, stamp, restore_from)
    batches: list[BatchDone] = []
    with session.drafting(job.table, job.existing, stamp, _draft_kind(job, strategy)) as draft:
        built = _write(
            session,
            replace(job, table=draft, on_batch=batches.append),
            strategy,
            stamp,
            restore_from,
        )
        # No rollback undoes a Delta commit, so that strategy verifies just before it makes one.
        if not isinstance(strategy, ContentAddressed):
            job.verify(draft)
    for batch in batches:
        job.on_batch(batch)
    return built


@contextmanager
def rehearsed(session: Session, job: Job, strategy: Strategy, stamp: Stamp) -> Iterator[TableName]:
    """A scratch table that holds what the job would leave in its own, which is not touched."""
    with session.rehearsing(job.table, job.existing, stamp, _draft_kind(job, strategy)) as draft:
        _write(session, replace(job, table=draft, warn=lambda message: None), strategy, stamp, None)
        yield draft


def _draft_kind(job: Job, strategy: Strategy) -> DraftKind:
    if isinstance(strategy, View | MaterializedView | DynamicTable):
        return "view"
    return "new table" if job.starts_afresh or not strategy.keeps_rows else "copy"


def _write(
    session: Session, job: Job, strategy: Strategy, stamp: Stamp, restore_from: TableName | None
) -> Built:
    if restore_from:
        with session.writing(job.table, job.existing, stamp):
            session.replace_rows(job.table, restore_from, where="true")
    if isinstance(strategy, TimeInterval):
        with session.in_utc():
            stamp = time_interval.write(session, job, strategy, stamp)
        return Built(stamp, session.scan(job.table).rows, None)
    if isinstance(strategy, ContentAddressed):
        from rocky_engine.strategies import content_addressed  # only its users pay for it

        new = content_addressed.write(session, job, strategy, stamp)
        return Built(stamp, new.rows, new.rows, output_hash=new.output_hash, bytes_written=new.size)
    if isinstance(strategy, SeedLoad):
        from rocky_engine.strategies import seed

        loaded = seed.write(session, job, strategy, stamp)
        return Built(stamp, loaded.rows, loaded.rows, loaded.settled)
    with session.writing(job.table, job.existing, stamp):
        if isinstance(strategy, View):
            session.replace_view(job.table, job.query, job.existing)
            session.stamp(job.table, "view", stamp)
            return Built(stamp, None, None)
        if isinstance(strategy, MaterializedView | DynamicTable):
            lag = strategy.target_lag if isinstance(strategy, DynamicTable) else None
            session.replace_materialized(job.table, job.query, job.existing, lag)
            return Built(stamp, None, None)
        drift = None
        if job.follows_source and not job.starts_afresh and not isinstance(strategy, FullRefresh):
            job, drift = follow_source(session, job, strategy)
        written = _write_table(session, job, strategy)
        session.stamp(job.table, "table", stamp)
        rows = session.scan(job.table).rows if written.rows is None else written.rows
        affected = rows if written.rows_affected is None else written.rows_affected
        return Built(stamp, rows, affected, written.settled, drift=drift)


def _write_table(session: Session, job: Job, strategy: Strategy) -> Written:
    if appending := strategy.appending:
        return incremental.write(session, job, appending)
    match strategy:
        case Merge():
            return merge.merge(session, job, strategy)
        case DeleteInsert():
            return merge.delete_insert(session, job, strategy)
        case Snapshot():
            return snapshot.write(session, job, strategy)
        case FullRefresh():
            return Written(rows=session.replace_table(job.table, job.query, job.existing))
    # Replacing the table instead would discard the rows that it was meant to keep.
    raise AssertionError(f"nothing writes the strategy {strategy.type}")
