"""The partitions that a table holds, which no rebuild of it may leave out."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from rocky_engine.adapters.facts import Interval
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import RunRefused, WarehouseError
from rocky_engine.model.partitions import Grain, Partition, overlapping
from rocky_engine.model.strategy import TimeInterval
from rocky_engine.sql.names import TableName
from rocky_engine.strategies.partitioning import MAX_PARTITIONS


def occupied(session: Session, table: TableName, strategy: TimeInterval) -> tuple[Interval, ...]:
    """Return the time that a table's rows span, for one whose stamp lists no partitions.

    The newest partition counts as only begun. A table without such a time column spans none.
    """
    dialect, name = session.dialect, strategy.time_column
    with suppress(WarehouseError, ValueError), session.in_utc():
        moment = dialect.in_utc(dialect.quote(name))
        ends = (dialect.as_text(f"{dialect.builtin(end)}({moment})") for end in ("min", "max"))
        [found] = session.execute(f"SELECT {', '.join(ends)} FROM {dialect.table(table)}")
        first, last = (
            Partition.at(datetime.fromisoformat(str(text)[:19]), strategy.granularity)
            for text in found
        )
        return (Interval(first.start, last.start + timedelta(microseconds=1)),)
    return ()


def covering(intervals: Iterable[Interval], grain: Grain) -> list[Partition]:
    every = (partition for interval in intervals for partition in overlapping(*interval, grain))
    found = sorted(set(islice(every, MAX_PARTITIONS + 1)))
    if len(found) > MAX_PARTITIONS:
        raise RunRefused(
            f"rebuilding the table takes more than {MAX_PARTITIONS:,} partitions",
            hint="use a coarser granularity",
        )
    return found
