"""Replaces intervals of time.

The stamp lists the intervals that the table holds. It commits with their rows, so it stays true
through a crash, a lost state store or a restored database.
"""

import re
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from rocky_engine.errors import BuildError
from rocky_engine.project.partitions import Grain, Partition
from rocky_engine.project.strategy import TimeInterval
from rocky_engine.sql.names import fold, literal, quote
from rocky_engine.sql.placeholders import with_interval_bounds
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import BatchDone, Job
from rocky_engine.strategies.partitioning import batches, joined
from rocky_engine.warehouse.facts import Interval, Stamp
from rocky_engine.warehouse.interface import Session


def write(session: Session, job: Job, strategy: TimeInterval, stamp: Stamp) -> Stamp:
    """Each batch commits by itself, so a failed backfill keeps what it finished.

    A table that starts afresh commits once, so a failure leaves the previous one whole.
    """
    todo = batches(job.partitions, strategy.batch_size)
    groups = [todo] if job.starts_afresh or not todo else [[batch] for batch in todo]
    earlier = job.existing.stamp if job.existing and not job.starts_afresh else None
    if earlier:
        stamp = replace(stamp, logic=earlier.logic, partitions=earlier.partitions)
    for group in groups:
        with session.transaction():
            if job.starts_afresh:
                _create_empty(session, job)
            _require_time_column(session, job, strategy)
            done = [_replace(session, job, strategy, batch) for batch in group]
            covered = [
                _covered(partition, batch.started_at)
                for batch in done
                for partition in batch.partitions
            ]
            stamp = replace(stamp, partitions=joined([*stamp.partitions, *covered]))
            session.stamp(job.table, "table", stamp)
        for each in done:
            job.on_batch(each)
    return stamp


def _covered(partition: Partition, read_at: datetime) -> Interval:
    """Rows can still arrive for the part of an interval that lay ahead when it was read.

    A partition wholly in the future leaves a trace, so that a full refresh builds it again.
    """
    trace = partition.start + timedelta(microseconds=1)
    return Interval(partition.start, max(trace, min(partition.end, read_at.replace(tzinfo=None))))


def _create_empty(session: Session, job: Job) -> None:
    moment = job.partitions[0].start if job.partitions else datetime(2000, 1, 1)
    query = with_interval_bounds(job.query, moment, moment)
    with session.staged(query) as stage:
        session.replace_table(job.table, f"SELECT * FROM {stage.sql} LIMIT 0", job.existing)


def _require_time_column(session: Session, job: Job, strategy: TimeInterval) -> None:
    name = strategy.time_column
    staging.require_columns(session, job.table, [name])
    [kind] = [
        column.type for column in session.columns(job.table) if fold(column.name) == fold(name)
    ]
    if not re.fullmatch(r"DATE|TIMESTAMP[A-Z_ ]*", kind):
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
    session: Session, job: Job, strategy: TimeInterval, batch: tuple[Partition, ...]
) -> BatchDone:
    started_at, clock = datetime.now(UTC), time.perf_counter()
    start, end, column = batch[0].start, batch[-1].end, quote(strategy.time_column)
    inside = (
        f"{column} >= TIMESTAMP {literal(str(start))} AND {column} < TIMESTAMP {literal(str(end))}"
    )
    with session.staged(with_interval_bounds(job.query, start, end)) as stage:
        staging.align_columns(session, job.table, stage, add_new=False)
        for (value,) in session.execute(
            f"SELECT CAST({column} AS VARCHAR) FROM {stage.sql} "
            f"WHERE ({inside}) IS NOT TRUE LIMIT 1"
        ):
            # No later build of this interval would remove such a row.
            raise BuildError(
                f"the query gives a row whose {strategy.time_column} is {value or 'NULL'}, outside "
                f"the interval from {start} until {end}",
                hint=f"filter on {strategy.time_column} >= @start_date AND ... < @end_date",
            )
        session.execute(f"DELETE FROM {job.table.sql} WHERE {inside}")
        rows = staging.insert(session, job.table, stage)
    return BatchDone(batch, rows, started_at, round((time.perf_counter() - clock) * 1000))
