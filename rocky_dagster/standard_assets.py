"""The multi-assets for which users write no function of their own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import dagster as dg

from rocky_dagster.assets import OpSettings, multi_asset
from rocky_dagster.checks import DBT_ID
from rocky_dagster.errors import as_definition_error
from rocky_dagster.project import RockyProject, named
from rocky_dagster.resource import RockyResource
from rocky_dagster.specs import Specs
from rocky_dagster.step import Result
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


def rocky_seeds(
    project: RockyProject, *, translator: RockyTranslator | None = None
) -> list[dg.AssetsDefinition]:
    """The project's seeds as assets, to list beside `rocky_assets`. They use its resource."""
    with as_definition_error():
        specs = project._specs(translator)
        seeds = specs.models(name for name in specs.ours if name in project._graph.seeds)
    return [_standard(project, specs, seeds, named(project, "seeds"))] if seeds else []


def staged_models(
    project: RockyProject, specs: Specs, others: Sequence[dg.AssetSpec], gated: Set[dg.AssetKey]
) -> Iterator[dg.AssetsDefinition]:
    """Yield the project's models and seeds, in as few multi-assets as can run around `others`."""
    if project._deployed.is_undiscovered:
        dg.get_dagster_logger().warning(
            f"the replication pipeline {project.pipeline} has no assets yet: run `rocky discover "
            f"--pipeline {project.pipeline}`, and reload the code location"
        )
    checks = [c for name in specs.ours for c in specs.checks(name).values() if c.additional_deps]
    stages = _in_stages(specs.models(specs.ours), others, gated, checks)
    levels = {spec.key: stage.level for stage in stages for spec in stages[stage]}
    # A test that reads a model of a later step cannot be a check of this one.
    detached = {
        check.metadata[DBT_ID]
        for check in checks
        if any(levels.get(d.asset_key, 0) > levels[check.asset_key] for d in check.additional_deps)
    }
    for number, stage in enumerate(sorted(stages, key=lambda stage: stage.level), 1):
        name = named(project) if number == 1 else named(project, str(number))
        yield _standard(project, specs, stages[stage], name, detached)


def _standard(
    project: RockyProject,
    specs: Specs,
    chosen: Sequence[dg.AssetSpec],
    name: str,
    detached: Set[str] = frozenset(),
) -> dg.AssetsDefinition:
    resource_key = project.name

    def build(context: dg.AssetExecutionContext) -> Iterator[Result]:
        rocky: RockyResource = getattr(context.resources, resource_key)
        yield from rocky.run(context)

    op = OpSettings(name, resource_keys={resource_key})
    return multi_asset(project, specs, chosen, op, detached_tests=detached)(build)


class Stage(NamedTuple):
    level: int
    partitions: dg.PartitionsDefinition[str] | None


def _in_stages(
    models: Iterable[dg.AssetSpec],
    others: Iterable[dg.AssetSpec],
    gated: Set[dg.AssetKey],
    checks: Iterable[dg.AssetCheckSpec],
) -> dict[Stage, list[dg.AssetSpec]]:
    """Return the models in groups that can each be one step.

    A step has one partitioning, and cannot both feed a Python asset and wait for it. Nor can it
    wait for a blocking check of the user's, which the `gated` assets have. Where it can, a model
    also waits for the other assets that its `checks` read.
    """
    ours = {spec.key: spec for spec in models}
    every = {spec.key: spec for spec in others} | ours
    parents = {
        key: [d.asset_key for d in spec.deps if d.asset_key in every and d.asset_key != key]
        for key, spec in every.items()
    }
    for key, read in ((c.asset_key, d.asset_key) for c in checks for d in c.additional_deps):
        if read in every and key not in api.reachable([read], parents):
            parents[key].append(read)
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
    """Return how many of our steps precede each model, and each other asset below a model."""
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
