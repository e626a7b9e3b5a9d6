"""Between the engine's partitions and Dagster's."""

from collections.abc import Iterable, Iterator
from datetime import UTC
from functools import cache

import dagster as dg

from rocky_dagster import internals
from rocky_engine import api

# For each grain: when a partition starts, and how the engine writes its key.
_WINDOWS = {
    api.Grain.HOUR: ("0 * * * *", "%Y-%m-%dT%H"),
    api.Grain.DAY: ("0 0 * * *", "%Y-%m-%d"),
    api.Grain.MONTH: ("0 0 1 * *", "%Y-%m"),
    api.Grain.YEAR: ("0 0 1 1 *", "%Y"),
}


def partitions_of(outline: api.Outline, name: str) -> dg.TimeWindowPartitionsDefinition | None:
    """Return a model's partitions, or None if no `first_partition` says where they start."""
    strategy = outline.time_interval(name)
    if strategy and strategy.first_partition:
        return _windows(strategy.granularity, strategy.first_partition, strategy.timezone)
    return None


@cache
def _windows(grain: api.Grain, first: str, zone: str) -> dg.TimeWindowPartitionsDefinition:
    cron, key_format = _WINDOWS[grain]
    # With the offset, the partition that is still filling exists too, as it does for the engine.
    return dg.TimeWindowPartitionsDefinition(
        start=first, cron_schedule=cron, fmt=key_format, timezone=zone, end_offset=1
    )


def zone_of(graph: api.Graph, name: str) -> str:
    """Return the time zone of a model's partitions."""
    return graph.models[name].spec.strategy.local_zone or "UTC"


def tells_time(defined: dg.PartitionsDefinition[str] | None) -> bool:
    return isinstance(defined, dg.TimeWindowPartitionsDefinition) or (
        isinstance(defined, dg.MultiPartitionsDefinition)
        and bool(internals.time_dimension(defined))
    )


def require_time_windows(
    outline: api.Outline, name: str, defined: dg.PartitionsDefinition[str] | None
) -> None:
    """Refuse partitions that say no time for a model that is built by time interval.

    A run would build the current partition, and Dagster would mark the one asked for.
    """
    if defined and outline.time_interval(name) and not tells_time(defined):
        raise dg.DagsterInvalidDefinitionError(
            f"model {name} is built by time interval, but its {type(defined).__name__} says no "
            "time; give it time-window partitions, such as DailyPartitionsDefinition"
        )


def covered_keys(
    defined: dg.PartitionsDefinition[str], built: Iterable[str], zone: str
) -> Iterator[str]:
    """Yield the built partitions' keys whose window in Dagster lies within the time built.

    A user's own partitions may give a month, or a day in another zone, the key of a day in `zone`.
    """
    if not isinstance(defined, dg.TimeWindowPartitionsDefinition):
        return
    for key in (key for key in built if internals.has_partition(defined, key)):
        window, partition = internals.window_of(defined, key), api.Partition.parse(key)
        start, end = (edge.replace(tzinfo=UTC) for edge in partition.in_utc(zone))
        if start <= window.start.astimezone(UTC) and window.end.astimezone(UTC) <= end:
            yield key
