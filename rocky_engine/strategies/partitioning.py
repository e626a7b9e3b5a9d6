"""Chooses the partitions that a `time_interval` model builds."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, islice

from rocky_engine.adapters.facts import CatalogRelation, Interval
from rocky_engine.errors import RunRefused
from rocky_engine.model.partitions import Grain, Partition, overlapping
from rocky_engine.model.strategy import TimeInterval
from rocky_engine.wording import FULL_REFRESH, RANGE, Wording

MAX_PARTITIONS = 100_000
# A stamp's interval ends this far into a partition that is due, but of which nothing is read yet.
TRACE = timedelta(microseconds=1)


@dataclass(frozen=True)
class WantedPartitions:
    """What the flags ask for. With none of these, the current partition and those overdue."""

    first: Partition | None = None
    last: Partition | None = None
    latest: bool = False
    missing: bool = False
    lookback: int | None = None
    catches_up: bool = False  # a range that has the current partition also builds those overdue

    @property
    def interval(self) -> Interval | None:
        """The time that was asked for by name."""
        return Interval(self.first.start, self.last.end) if self.first and self.last else None


def choose(
    strategy: TimeInterval,
    wanted: WantedPartitions,
    existing: CatalogRelation | None,
    full_refresh: bool,
    now: datetime,
) -> list[Partition]:
    grain = strategy.granularity
    current = Partition.at(now, grain)
    first = Partition.parse(strategy.first_partition) if strategy.first_partition else None
    built = existing.stamp.partitions if existing and existing.stamp else ()
    is_new = existing is None or existing.kind == "view" or full_refresh

    if wanted.first and wanted.last:
        if first and wanted.last.end <= first.start:
            raise RunRefused(
                f"partition {wanted.last.key} is before its first_partition, {first.key}",
                hint="ask for a later one, or move first_partition",
            )
        start = max(wanted.first.start, first.start) if first else wanted.first.start
        chosen = _bounded(overlapping(start, wanted.last.end, grain), "build a shorter range")
    elif wanted.missing:
        if first is None:
            raise RunRefused(
                Wording("--missing", "`missing`") + " needs to know where the partitions start",
                hint="set `first_partition` under [strategy]",
            )
        every = overlapping(first.start, current.end, grain)
        chosen = _bounded(
            (partition for partition in every if is_new or not is_built(partition, built, now)),
            "build the older ones with " + RANGE + ", or move first_partition",
        )
    elif first and current < first:
        chosen = []
    elif wanted.latest or not is_new:
        chosen = [current]
    else:
        fill = overlapping((first or current).start, current.end, grain)
        chosen = _bounded(fill, "move first_partition, or build it in ranges with " + RANGE)

    is_plain = not (wanted.first or wanted.missing or wanted.latest)
    overdue: list[Partition] = []
    # A table that starts again would otherwise forget where its builds had stopped.
    if full_refresh or ((is_plain or wanted.catches_up) and current in chosen and not is_new):
        due = (
            partition for partition in _overdue(built, current) if not first or first <= partition
        )
        overdue = _bounded(due, "build the older ones with " + RANGE)
    lookback = strategy.lookback if wanted.lookback is None else wanted.lookback
    if chosen:
        # The first overdue partition had its lookback when it was the current one.
        earliest = min([chosen[0], *overdue[1:2]])
        earlier = _before(earliest, lookback, first)
        chosen = _bounded(chain(chosen, earlier), "lower the lookback")
        chosen = list({*chosen, *overdue})
    if full_refresh:
        # It starts the table again, and must not lose what other runs added.
        held = (partition for interval in built for partition in overlapping(*interval, grain))
        in_parts = "leave out " + FULL_REFRESH + ", and build it in ranges with " + RANGE
        chosen = _bounded({*chosen, *_bounded(held, in_parts)}, in_parts)
    return sorted(chosen)


def batches(partitions: Sequence[Partition], size: int) -> list[tuple[Partition, ...]]:
    """Runs of adjacent partitions, at most `size` long."""
    grouped: list[list[Partition]] = []
    for partition in partitions:
        if grouped and len(grouped[-1]) < size and grouped[-1][-1].end == partition.start:
            grouped[-1].append(partition)
        else:
            grouped.append([partition])
    return [tuple(batch) for batch in grouped]


def joined(intervals: Iterable[Interval]) -> tuple[Interval, ...]:
    """The same time, with intervals that touch made one."""
    found: list[Interval] = []
    for start, end in sorted(intervals):
        if found and start <= found[-1].end:
            found[-1] = Interval(found[-1].start, max(end, found[-1].end))
        else:
            found.append(Interval(start, end))
    return tuple(found)


def extended(
    built: Sequence[Interval], read: Iterable[tuple[Partition, datetime]], grain: Grain
) -> tuple[Interval, ...]:
    """A stamp's intervals, once these partitions were read at these times.

    Rows can still arrive for the part of a partition that lay ahead when it was read, so its
    interval ends inside it. That open end is how a later run knows where to carry on. It moves
    forward as partitions are completed, and so outlives a run that fails while catching up.
    """
    covered = (Interval(p.start, max(p.start + TRACE, min(p.end, at))) for p, at in read)
    open_ends = [end for _, end in built if _is_open(end, grain)]
    return joined(
        Interval(start, end + TRACE)
        if not _is_open(end, grain) and any(start < open_end <= end for open_end in open_ends)
        else Interval(start, end)
        for start, end in joined([*built, *covered])
    )


def built_until(partition: Partition, built: Sequence[Interval]) -> datetime:
    """How far the partition was read: its start if not at all, and its end if it is complete.

    `built` is as `joined` leaves it.
    """
    after = bisect_right(built, partition.start, key=lambda interval: interval.start)
    end = built[after - 1].end if after else partition.start
    return min(end, partition.end) if end > partition.start + TRACE else partition.start


def _is_open(end: datetime, grain: Grain) -> bool:
    return Partition.at(end, grain).start != end


def _overdue(built: Sequence[Interval], current: Partition) -> Iterator[Partition]:
    """Each partition that was built before it ended, and those that no run has built since.

    A gap after a complete partition is not overdue: someone chose to build only up to there.
    """
    starts = [*(start for start, _ in built[1:]), current.start]
    for (_, end), until in zip(built, starts, strict=False):
        if _is_open(end, current.grain):
            yield from overlapping(end, min(until, current.start), current.grain)


def is_built(partition: Partition, built: Sequence[Interval], now: datetime) -> bool:
    """Return whether it is built. One built while still filling counts only until it ends."""
    until = built_until(partition, built)
    return until > partition.start if partition.end > now else until == partition.end


def _before(partition: Partition, count: int, first: Partition | None) -> Iterator[Partition]:
    earliest = first.start if first else Partition.parse("1000").start
    while count > 0 and partition.start > earliest:
        count, partition = count - 1, partition.previous
        yield partition


def _bounded(partitions: Iterable[Partition], hint: str) -> list[Partition]:
    found = list(islice(partitions, MAX_PARTITIONS + 1))
    if len(found) > MAX_PARTITIONS:
        raise RunRefused(f"that is more than {MAX_PARTITIONS:,} partitions", hint=hint)
    return found
