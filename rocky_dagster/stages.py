"""Divides a project's models into steps.

Dagster runs no step below one that failed. So models share a step only if the same steps of the
user's lie below them, and then a failure holds back none of those without cause.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import dagster as dg

from rocky_engine import api

Edges = Mapping[dg.AssetKey, list[dg.AssetKey]]
Marks = Mapping[dg.AssetKey, frozenset[Hashable]]

# Each step starts a process and loads the definitions, so a stage gets only so many.
_STEPS_ANYWAY = 4
_STEPS_PER_READER = 2


class Stage(NamedTuple):
    """The models that could run as one step."""

    level: int
    partitions: dg.PartitionsDefinition[str] | None


class Step(NamedTuple):
    stage: Stage
    models: list[dg.AssetSpec]


class Layout:
    def __init__(
        self,
        models: Iterable[dg.AssetSpec],
        others: Sequence[dg.AssetsDefinition | dg.AssetSpec],
        checks: Iterable[dg.AssetCheckSpec],
        ties: Iterable[tuple[dg.AssetKey, dg.AssetKey]],
        seeds: Set[dg.AssetKey],
    ) -> None:
        """`checks` are the models' own. The two models of a tie stay together if they can."""
        self._ours = {spec.key: spec for spec in models}
        self._seeds = seeds
        self._ops = [a for a in others if isinstance(a, dg.AssetsDefinition) and a.is_executable]
        every = {spec.key: spec for spec in specs_of(others)} | self._ours
        self._parents = parents = {
            key: [d.asset_key for d in spec.deps if d.asset_key in every and d.asset_key != key]
            for key, spec in every.items()
        }
        # Where it can, a model also waits for the other assets that its checks read.
        for key, read in ((c.asset_key, d.asset_key) for c in checks for d in c.additional_deps):
            if read in every and key not in api.reachable([read], parents):
                parents[key].append(read)
        gated = {check.asset_key for op in self._ops for check in op.check_specs if check.blocking}
        levels = _levels(parents, self._ours, gated)
        self._stages: dict[Stage, list[dg.AssetKey]] = defaultdict(list)
        stage_of = {k: Stage(levels.get(k, 0), s.partitions_def) for k, s in self._ours.items()}
        for key, stage in stage_of.items():
            self._stages[stage].append(key)
        for one, other in ties:
            if one in stage_of and stage_of[one] == stage_of.get(other):
                parents[one].append(other)
                parents[other].append(one)

    def steps(self) -> Iterator[Step]:
        """Yield the steps, each after those above it."""
        children: dict[dg.AssetKey, list[dg.AssetKey]] = {key: [] for key in self._parents}
        for key, parents in self._parents.items():
            for parent in parents:
                children[parent].append(key)
        readers: dict[Hashable, Iterable[dg.AssetKey]] = dict(enumerate(map(_touched, self._ops)))
        readers.update(self._stages.items())
        below = _marked(readers, self._parents)
        above = _marked({number: op.keys for number, op in enumerate(self._ops)}, children)
        # A seed loads in no time, so it gets no step of its own merely to be loaded earlier.
        for seed in self._seeds:
            if waits := [above[child] for child in children[seed] if child not in self._seeds]:
                above[seed] = frozenset.intersection(*waits)
        for stage in sorted(self._stages, key=lambda stage: stage.level):
            for keys in _divided(self._stages[stage], below, above):
                yield Step(stage, [self._ours[key] for key in keys])


def specs_of(assets: Iterable[dg.AssetsDefinition | dg.AssetSpec]) -> list[dg.AssetSpec]:
    return [s for a in assets for s in (a.specs if isinstance(a, dg.AssetsDefinition) else [a])]


def _touched(op: dg.AssetsDefinition) -> Iterator[dg.AssetKey]:
    """Yield the assets that a step builds or checks."""
    yield from op.keys
    for check in op.check_specs:
        yield from (check.asset_key, *(dep.asset_key for dep in check.additional_deps))


def _marked(
    starts: Mapping[Hashable, Iterable[dg.AssetKey]], edges: Edges
) -> dict[dg.AssetKey, frozenset[Hashable]]:
    """Return for each asset the names of the `starts` from which the edges lead to it."""
    found: dict[dg.AssetKey, set[Hashable]] = {key: set() for key in edges}
    for name, keys in starts.items():
        for key in api.reachable(filter(edges.__contains__, keys), edges):
            found[key].add(name)
    return {key: frozenset(names) for key, names in found.items()}


def _divided(keys: list[dg.AssetKey], below: Marks, above: Marks) -> list[list[dg.AssetKey]]:
    """Return the finest division of a stage that has few enough steps, parents first.

    The finest also goes by the user's steps above. The next goes only by those below, and then the
    models with the most below them share a step. None can make a cycle: down any edge, what is
    below only shrinks and what is above only grows.
    """
    readers = len(frozenset[Hashable]().union(*(below[key] for key in keys)))
    limit = max(_STEPS_ANYWAY, _STEPS_PER_READER * readers)

    def divisions() -> Iterator[Mapping[dg.AssetKey, Hashable]]:
        yield {key: (below[key], above[key]) for key in keys}
        for shared_from in range(readers + 1, 0, -1):
            yield {key: below[key] if len(below[key]) < shared_from else None for key in keys}

    labels = next(labels for labels in divisions() if len({*labels.values()}) <= limit)
    steps: dict[Hashable, list[dg.AssetKey]] = defaultdict(list)
    for key in keys:
        steps[labels[key]].append(key)
    return sorted(steps.values(), key=lambda step: (-len(below[step[0]]), len(above[step[0]])))


def _levels(
    parents: Edges, ours: Mapping[dg.AssetKey, dg.AssetSpec], gated: Set[dg.AssetKey]
) -> dict[dg.AssetKey, int]:
    """Return how many stages precede each model, and each other asset below a model.

    A step has one partitioning, and cannot both feed a Python asset and wait for it. Nor can it
    wait for a blocking check of the user's, which the `gated` assets have.
    """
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
