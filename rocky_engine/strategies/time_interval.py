"""Replaces intervals of time.

The stamp lists the intervals that the table holds. It never commits before their rows, so it stays
true through a crash, a lost state store or a restored database.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime

from rocky_engine.adapters.facts import Relation, Stamp
from rocky_engine.adapters.interface import KEPT, Session
from rocky_engine.errors import BuildError, RowError
from rocky_engine.model.partitions import Grain, Partition
from rocky_engine.model.strategy import TimeInterval
from rocky_engine.sql.names import TableName
from rocky_engine.sql.placeholders import with_interval_bounds
from rocky_engine.sql.rewrite import subquery
from rocky_engine.sql.timing import timing
from rocky_engine.sql.types import POINT_IN_TIME
from rocky_engine.stopwatch import Stopwatch
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import BatchDone, Job
from rocky_engine.strategies.partitioning import batches, extended
from rocky_engine.strategies.purged_partitions import kept_before


def write(session: Session, job: Job, strategy: TimeInterval, stamp: Stamp) -> Stamp:
    """Each batch commits by itself, so a failed backfill keeps what it finished.

    A table that starts afresh commits once, so a failure leaves the previous one whole.
    """
    todo = batches(job.partitions, _batch_size(session, job, strategy))
    groups = [todo] if job.starts_afresh or not todo else [[batch] for batch in todo]
    earlier = job.existing.stamp if job.existing and not job.starts_afresh else None
    if earlier:
        stamp = replace(stamp, partitions=earlier.partitions)
    existing, kept = job.existing, kept_before(session, job, strategy)
    for group in groups:
        with session.writing(job.table, existing, stamp), _destination(session, job) as table:
            _require_time_column(session, table, strategy)
            done = [_replace(session, table, job.query, strategy, batch, kept) for batch in group]
            read = [
                (partition, batch.started_at.replace(tzinfo=None))
                for batch in done
                for partition in batch.partitions
            ]
            stamp = replace(
                stamp, partitions=extended(stamp.partitions, read, strategy.granularity)
            )
            session.stamp(job.table, "table", stamp)
        existing = Relation("table", stamp)
        for each in done:
            job.on_batch(each)
    return stamp


def _batch_size(session: Session, job: Job, strategy: TimeInterval) -> int:
    """One, for a query that would take a batch for a single partition, as an ungrouped sum does."""
    dialect, size = session.dialect, strategy.batch_size
    if (
        size == 1
        or timing(dialect.analyze(job.query), dialect, strategy.time_column).splits_by_time
    ):
        return size
    return 1


def _destination(session: Session, job: Job) -> AbstractContextManager[TableName]:
    if not job.starts_afresh:
        return nullcontext(job.table)
    moment = job.partitions[0].start if job.partitions else datetime(2000, 1, 1)
    query = with_interval_bounds(job.query, moment, moment)
    return session.replacing(job.table, f"SELECT * FROM {subquery(query)} LIMIT 0", job.existing)


def _require_time_column(session: Session, table: TableName, strategy: TimeInterval) -> None:
    name = strategy.time_column
    kind = session.dialect.canonical(staging.require_columns(session, table, [name]).type_of(name))
    if not POINT_IN_TIME.fullmatch(kind):
        raise BuildError(
            f"the time_column {name} is {kind}", hint="cast it to DATE or TIMESTAMP in the query"
        )
    if kind == "DATE" and strategy.granularity is Grain.HOUR:
        # DuckDB would cut the bounds to dates, and most hours would come out empty.
        raise BuildError(
            f"the time_column {name} is DATE, which has no hours",
            hint='cast it to TIMESTAMP, or set granularity = "day"',
        )


def _replace(
    session: Session,
    table: TableName,
    query: str,
    strategy: TimeInterval,
    batch: tuple[Partition, ...],
    kept: str | None,
) -> BatchDone:
    """The table's rows before the moment `kept` stay as they are."""
    started_at, watch, dialect = datetime.now(UTC), Stopwatch(), session.dialect
    start, end, column = batch[0].start, batch[-1].end, dialect.quote(KEPT, strategy.time_column)
    kind = staging.TableColumns(session.columns(table)).type_of(strategy.time_column)
    inside = f"{column} >= {dialect.moment(start, kind)} AND {column} < {dialect.moment(end, kind)}"
    with session.staged(with_interval_bounds(query, start, end)) as stage:
        staging.align_columns(session, table, stage, add_new=False)
        for (value,) in session.execute(
            f"SELECT {dialect.as_text(column)} FROM {dialect.table(stage)} AS {KEPT} "
            f"WHERE NOT coalesce({inside}, false) LIMIT 1"
        ):
            # No later build of this interval would remove such a row.
            raise RowError(
                lambda row: (
                    f"the query gives a row whose {strategy.time_column} is "
                    f"{row[strategy.time_column]}, outside the interval from {start} until {end}"
                ),
                {strategy.time_column: value or "NULL"},
                hint=f"filter on {strategy.time_column} >= @start_date AND ... < @end_date",
            )
        if kept is None:
            rows = session.replace_rows(table, stage, where=inside)
        else:
            later = f"{inside} AND {column} >= {kept}"
            newer = f"SELECT * FROM {dialect.table(stage)} AS {KEPT} WHERE {later}"
            with session.staged(newer) as spared:
                rows = session.replace_rows(table, spared, where=later)
    return BatchDone(batch, rows, started_at, watch.ms)
