"""Splits assets into runs, because one Dagster run cannot hold two partitionings."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import dagster as dg

if TYPE_CHECKING:
    from dagster._core.definitions.assets.graph.asset_graph import AssetGraph


@dataclass(frozen=True)
class RunGroup:
    keys: list[dg.AssetKey]  # parents first
    partition_key: str | None


def requestable(graph: "AssetGraph", keys: Collection[dg.AssetKey]) -> set[dg.AssetKey]:
    """Those that a run can build without being told which partition."""
    nodes = [graph.get(key) for key in keys if graph.has(key)]
    partitionings = {node.partitions_def for node in nodes}
    usable = {each for each in partitionings if each is None or _newest(each)}
    return {node.key for node in nodes if node.is_materializable and node.partitions_def in usable}


def with_inseparable(graph: "AssetGraph", keys: Collection[dg.AssetKey]) -> list[dg.AssetKey]:
    """Dagster refuses a run of only a part of a multi-asset that cannot be subset."""
    whole = (other for key in keys for other in graph.get(key).execution_set_asset_keys)
    return list(dict.fromkeys([*keys, *whole]))


def stages(graph: "AssetGraph", keys: Collection[dg.AssetKey]) -> Iterator[RunGroup]:
    """Runs to make one after the other. Each builds the newest partition of its partitioning."""
    remaining = set(keys)
    while remaining:
        taken: list[dg.AssetKey] = []
        waiting: set[dg.AssetKey] = set()  # left for later, or below one that is
        chosen = None
        for key in graph.toposorted_asset_keys:
            node = graph.get(key)
            if not waiting.isdisjoint(node.parent_keys):
                waiting.add(key)
            elif key in remaining:
                chosen = chosen or node.partitions_def
                if node.partitions_def in (None, chosen):
                    taken.append(key)
                else:
                    waiting.add(key)
        remaining -= set(taken)
        yield RunGroup(taken, _newest(chosen) if chosen else None)


def _newest(partitions: dg.PartitionsDefinition[str]) -> str | None:
    is_by_time = isinstance(partitions, dg.TimeWindowPartitionsDefinition)
    return partitions.get_last_partition_key() if is_by_time else None
