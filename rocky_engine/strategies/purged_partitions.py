"""Keeps a source's purge out of the partitions that a run rebuilds.

A source purges its oldest rows, so all that is at stake lies before one moment. A partition is
safe if the source still has rows from before it, and then so is every later one.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import takewhile

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import BuildError
from rocky_engine.model.partitions import Partition
from rocky_engine.model.strategy import TimeInterval
from rocky_engine.sql.placeholders import with_interval_bounds
from rocky_engine.sql.rewrite import subquery
from rocky_engine.sql.timing import timing
from rocky_engine.sql.types import EARLIEST
from rocky_engine.strategies import rows, staging
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.partitioning import built_until
from rocky_engine.wording import option


def kept_before(session: Session, job: Job, strategy: TimeInterval) -> str | None:
    """The moment, as SQL, before which the table's rows must stay as they are."""
    source, moment = _Source(session, job, strategy), None
    for partition in source.rebuilt_unasked():
        if source.reaches_before(partition):
            break
        moment = source.purged_until(partition) or moment
    source.refuse_emptying_named()
    return moment


def reaches_before(
    session: Session, query: str, partition: Partition, columns: Sequence[str], zone: str
) -> bool:
    """Return whether the query has input before a partition. `columns` are those to compare."""
    # The nearest rows first, since a grouped query reads all that lies between its bounds.
    starts = (start for start in (partition.previous.start, EARLIEST) if start < partition.start)
    return any(
        _has_input(session, query, start, partition.start, columns, zone) for start in starts
    )


def _has_input(
    session: Session, query: str, start: datetime, end: datetime, columns: Sequence[str], zone: str
) -> bool:
    """Return whether an interval has input. An aggregate gives a row even without any."""
    some, none = _result(query, start, end, zone), _result(query, start, start, zone)
    if not rows.exist(session, none):
        return rows.exist(session, some)
    return rows.absent(session, some, none, columns) > 0


def _result(query: str, start: datetime, end: datetime, zone: str) -> str:
    return f"{subquery(with_interval_bounds(query, start, end, zone))} AS result"


class _Source:
    """What the model's query gives today, beside what its table holds."""

    def __init__(self, session: Session, job: Job, strategy: TimeInterval) -> None:
        self._session, self._job, self._column = session, job, strategy.time_column
        dialect, self._zone = session.dialect, strategy.timezone
        self._time, self._table = dialect.quote(self._column), dialect.table(job.table)
        self._kind = staging.column_type(session, job.table, self._column)
        query = dialect.analyze(job.query)
        self._columns = rows.from_input(query, staging.column_names(session, job.table))
        times = timing(query, dialect, self._column)
        self._is_row_wise = times.is_copied and not times.has_groups

    def rebuilt_unasked(self) -> Iterator[Partition]:
        asked = self._job.asked
        unasked = takewhile(lambda p: not asked or p.end <= asked.start, self._job.partitions)
        return (due for due in unasked if rows.exist(self._session, self._stored(due)))

    def refuse_emptying_named(self) -> None:
        """A named partition follows the source, unless that has no rows in it or before it."""
        session, asked, table = self._session, self._job.asked, self._job.table.short
        for partition in self._job.partitions:
            stored = self._stored(partition)
            if not asked or partition.end <= asked.start or not rows.exist(session, stored):
                continue
            if self._has(partition.start, partition.end) or self.reaches_before(partition):
                return
            fresh = self._fresh(partition.start, partition.end)
            if rows.absent(session, stored, fresh, self._columns):
                raise BuildError(
                    f"the source has no rows in partition {partition.key} or before it, so "
                    f"{table} may hold their only copy",
                    hint="choose partitions that the source still has, or restore its older rows; "
                    f"rows that were never meant to be there can be deleted from {table} with SQL",
                )

    def reaches_before(self, partition: Partition) -> bool:
        return reaches_before(self._session, self._job.query, partition, self._columns, self._zone)

    def purged_until(self, partition: Partition) -> str | None:
        """Return the moment up to which the source has purged its oldest partition, if it has."""
        session, stored = self._session, self._stored(partition)
        start, end = self._moment(partition.start), self._moment(partition.end)
        if not self._has(partition.start, partition.end):
            return end
        fresh = self._fresh(partition.start, partition.end)
        if self._is_row_wise:
            oldest = rows.extreme(session, "min", self._column, self._kind, fresh)
            if rows.exist(session, f"{stored} AND {self._time} < {oldest}"):
                return oldest
        # Nothing in the partition itself tells a purge from a correction. Older rows that the
        # source has lost show that it purges.
        if not rows.exist(session, f"{self._table} WHERE {self._time} < {start}"):
            return None
        if self._is_row_wise and rows.count(session, fresh) >= rows.count(session, stored):
            return None
        stamp = self._job.existing.stamp if self._job.existing else None
        read_until = built_until(partition, stamp.partitions if stamp else ())
        if read_until == partition.end:
            return end if rows.absent(session, stored, fresh, self._columns) else None
        earlier = self._fresh(partition.start, read_until)
        if all(
            rows.absent(session, stored, rows_now, self._columns) for rows_now in (fresh, earlier)
        ):
            raise BuildError(
                f"the source may have purged rows that {self._job.table.short} counts in partition "
                f"{partition.key}, so building it again could lose them",
                hint="restore the source's older rows; if that partition's rows are all there, "
                "run with "
                + option(
                    f"--partition {partition.key} --lookback 0",
                    f'partition: "{partition.key}"',
                    "lookback: 0",
                ),
            )
        return None

    def _has(self, start: datetime, end: datetime) -> bool:
        return _has_input(self._session, self._job.query, start, end, self._columns, self._zone)

    def _fresh(self, start: datetime, end: datetime) -> str:
        return _result(self._job.query, start, end, self._zone)

    def _stored(self, partition: Partition) -> str:
        inside = rows.during(self._session.dialect, self._time, self._kind, [partition], self._zone)
        return f"{self._table} WHERE {inside}"

    def _moment(self, at: datetime) -> str:
        return rows.edge(self._session.dialect, at, self._kind, self._zone)
