"""Divides models among the multi-assets that Dagster can run as steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import UTC
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import dagster as dg

from rocky_engine.compile.graph import Graph
from rocky_engine.project.partitions import Grain, Partition
from rocky_engine.project.strategy import TimeInterval

# For each grain: when a partition starts, and how the engine writes its key.
_WINDOWS = {
    Grain.HOUR: ("0 * * * *", "%Y-%m-%dT%H"),
    Grain.DAY: ("0 0 * * *", "%Y-%m-%d"),
    Grain.MONTH: ("0 0 1 * *", "%Y-%m"),
    Grain.YEAR: ("0 0 1 1 *", "%Y"),
}


class Stage(NamedTuple):
    level: int
    partitions: dg.PartitionsDefinition[str] | None


def partitions_of(graph: Graph, name: str) -> dg.TimeWindowPartitionsDefinition | None:
    """Dagster must know where partitions start, so this needs a `first_partition`."""
    strategy = graph.models[name].spec.strategy
    if isinstance(strategy, TimeInterval) and strategy.first_partition:
        return _windows(strategy.granularity, strategy.first_partition)
    return None


@cache
def _windows(grain: Grain, first: str) -> dg.TimeWindowPartitionsDefinition:
    cron, key_format = _WINDOWS[grain]
    # With the offset, the partition that is still filling exists too, as it does for the engine.
    return dg.TimeWindowPartitionsDefinition(
        start=first, cron_schedule=cron, fmt=key_format, timezone="UTC", end_offset=1
    )


def require_time_windows(
    graph: Graph, name: str, defined: dg.PartitionsDefinition[str] | None
) -> None:
    """Else a run would build the current partition, and Dagster would mark the one asked for."""
    is_timed = isinstance(defined, dg.TimeWindowPartitionsDefinition) or (
        isinstance(defined, dg.MultiPartitionsDefinition) and defined.has_time_window_dimension
    )
    if defined and not is_timed and isinstance(graph.models[name].spec.strategy, TimeInterval):
        raise dg.DagsterInvalidDefinitionError(
            f"model {name} is built by time interval, but its {type(defined).__name__} says no "
            "time; give it time-window partitions, such as DailyPartitionsDefinition"
        )


def covered_keys(defined: dg.PartitionsDefinition[str], built: Iterable[str]) -> Iterator[str]:
    """Those of the engine's keys that mean the same time, or a part of it, to Dagster.

    A user's own partitions may give a month, or a day in another zone, the key of a day in UTC.
    """
    if not isinstance(defined, dg.TimeWindowPartitionsDefinition):
        return
    for key in filter(defined.has_partition_key, built):
        window, partition = defined.time_window_for_partition_key(key), Partition.parse(key)
        start, end = (edge.replace(tzinfo=UTC) for edge in (partition.start, partition.end))
        if start <= window.start and window.end <= end:
            yield key


def in_stages(
    models: Iterable[dg.AssetSpec], others: Iterable[dg.AssetSpec], gated: Set[dg.AssetKey]
) -> dict[Stage, list[dg.AssetSpec]]:
    """A step has one partitioning, and cannot both feed a Python asset and wait for it.

    Nor can it wait for a blocking check of the user's, which the `gated` assets have.
    """
    ours = {spec.key: spec for spec in models}
    every = {spec.key: spec for spec in others} | ours
    parents = {
        key: [d.asset_key for d in spec.deps if d.asset_key in every and d.asset_key != key]
        for key, spec in every.items()
    }
    levels = _levels(parents, ours, gated)
    stages: dict[Stage, list[dg.AssetSpec]] = defaultdict(list)
    for key, spec in ours.items():
        stages[Stage(levels.get(key, 0), spec.partitions_def)].append(spec)
    return dict(stages)


def _levels(
    parents: Mapping[dg.AssetKey, list[dg.AssetKey]],
    ours: Mapping[dg.AssetKey, dg.AssetSpec],
    gated: Set[dg.AssetKey],
) -> dict[dg.AssetKey, int]:
    """For every model, and every other asset that is below one."""
    levels: dict[dg.AssetKey, int] = {}

    def after(parent: dg.AssetKey, key: dg.AssetKey) -> int:
        shares_step = parent in ours and ours[parent].partitions_def == ours[key].partitions_def
        return levels[parent] + (not shares_step or parent in gated)

    # Dagster reports a cycle itself, with the assets on it.
    with suppress(CycleError):
        for key in TopologicalSorter(parents).static_order():
            above = [parent for parent in parents[key] if parent in levels]
            if key in ours:
                levels[key] = max((after(parent, key) for parent in above), default=0)
            elif above:
                levels[key] = max(levels[parent] for parent in above)
    return levels
