"""Divides models among the multi-assets that Dagster can run as steps."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import dagster as dg

from rocky_engine.compile.graph import Graph
from rocky_engine.project.partitions import Grain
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


def in_stages(
    models: Iterable[dg.AssetSpec], others: Iterable[dg.AssetSpec]
) -> dict[Stage, list[dg.AssetSpec]]:
    """A step has one partitioning, and cannot both feed a Python asset and wait for it."""
    ours = {spec.key: spec for spec in models}
    every = {spec.key: spec for spec in others} | ours
    parents = {
        key: [d.asset_key for d in spec.deps if d.asset_key in every and d.asset_key != key]
        for key, spec in every.items()
    }
    levels = _levels(parents, ours)
    stages: dict[Stage, list[dg.AssetSpec]] = defaultdict(list)
    for key, spec in ours.items():
        stages[Stage(levels.get(key, 0), spec.partitions_def)].append(spec)
    return dict(stages)


def _levels(
    parents: Mapping[dg.AssetKey, list[dg.AssetKey]], ours: Mapping[dg.AssetKey, dg.AssetSpec]
) -> dict[dg.AssetKey, int]:
    """For every model, and every other asset that is below one."""
    levels: dict[dg.AssetKey, int] = {}

    def after(parent: dg.AssetKey, key: dg.AssetKey) -> int:
        shares_step = parent in ours and ours[parent].partitions_def == ours[key].partitions_def
        return levels[parent] + (not shares_step)

    # Dagster reports a cycle itself, with the assets on it.
    with suppress(CycleError):
        for key in TopologicalSorter(parents).static_order():
            above = [parent for parent in parents[key] if parent in levels]
            if key in ours:
                levels[key] = max((after(parent, key) for parent in above), default=0)
            elif above:
                levels[key] = max(levels[parent] for parent in above)
    return levels
