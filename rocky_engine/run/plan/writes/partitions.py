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
from rocky_engine.sql.wall_clock import instant, wall_clock
from rocky_engine.strategies.partitioning import MAX_PARTITIONS, TRACE, joined


def occupied(session: Session, table: TableName, strategy: TimeInterval) -> tuple[Interval, ...]:
    """Return the time that a table's rows span, for one whose stamp lists no partitions.

    The newest partition counts as only begun. A table without such a time column spans none.
    """
    dialect, name = session.dialect, strategy.time_column
    with suppress(WarehouseError, ValueError), session.in_zone(strategy.timezone):
        time, zone = dialect.quote(name), strategy.local_zone
        local = f"CAST({dialect.local_time(time, zone)} AS {dialect.timestamp_type})"
        moment = local if zone else dialect.in_utc(time)
        ends = (dialect.as_text(f"{dialect.builtin(end)}({moment})") for end in ("min", "max"))
        [found] = session.execute(f"SELECT {', '.join(ends)} FROM {dialect.table(table)}")
        first, last = (
            Partition.at(datetime.fromisoformat(str(text)[:19]), strategy.granularity)
            for text in found
        )
        return (Interval(first.start, last.start + timedelta(microseconds=1)),)
    return ()


def on_either_clock(intervals: Iterable[Interval], old: str, new: str) -> list[Interval]:
    """Return where the rows of these intervals of one zone may lie on another's clock.

    An instant moves with the zone, and a date or a plain timestamp does not.
    """
    return [each for interval in intervals for each in (interval, _moved(interval, old, new))]


def on_both_clocks(intervals: Iterable[Interval], old: str, new: str) -> tuple[Interval, ...]:
    """Return the time on another zone's clock that these intervals cover, whatever their rows."""
    pairs = ((interval, _moved(interval, old, new)) for interval in intervals)
    # Each keeps some length, since its end says where a later run must carry on.
    ends = ((max(a.start, b.start), min(a.end, b.end)) for a, b in pairs)
    return joined(Interval(min(start, end - TRACE), end) for start, end in ends)


def _moved(interval: Interval, old: str, new: str) -> Interval:
    return Interval(*(wall_clock(instant(edge, old), new) for edge in interval))


def covering(intervals: Iterable[Interval], grain: Grain) -> list[Partition]:
    every = (partition for interval in intervals for partition in overlapping(*interval, grain))
    found = sorted(set(islice(every, MAX_PARTITIONS + 1)))
    if len(found) > MAX_PARTITIONS:
        raise RunRefused(
            f"rebuilding the table takes more than {MAX_PARTITIONS:,} partitions",
            hint="use a coarser granularity",
        )
    return found
