"""The multi-assets for which users write no function of their own."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import dagster as dg

from rocky_dagster.assets import STAGE_TAG, OpSettings, multi_asset
from rocky_dagster.checks import DBT_ID
from rocky_dagster.errors import as_definition_error
from rocky_dagster.io_manager import Manager
from rocky_dagster.project import RockyProject, named
from rocky_dagster.resource import RockyResource
from rocky_dagster.specs import Specs
from rocky_dagster.stages import Layout
from rocky_dagster.step import Result
from rocky_dagster.takeover import Logged, take_over
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


def rocky_seeds(
    project: RockyProject,
    *,
    translator: RockyTranslator | None = None,
    io_manager_key: str | None = None,
) -> list[dg.AssetsDefinition]:
    """The project's seeds as assets, to list beside `rocky_assets`. They use its resource."""
    with as_definition_error():
        specs = project._specs(translator)
        seeds = specs.models(name for name in specs.ours if name in project._graph.seeds)
    op = OpSettings(named(project, "seeds"), io_manager_key=io_manager_key)
    return [_standard(project, specs, seeds, op)] if seeds else []


def staged_models(
    project: RockyProject,
    specs: Specs,
    others: Sequence[dg.AssetsDefinition | dg.AssetSpec],
    manager: Manager,
) -> Iterator[dg.AssetsDefinition]:
    """Yield the project's models and seeds, in multi-assets that can run around `others`."""
    if project._deployed.is_undiscovered:
        dg.get_dagster_logger().warning(
            f"the replication pipeline {project.pipeline} has no assets yet: run `rocky discover "
            f"--pipeline {project.pipeline}`, and reload the code location"
        )
    checks = [c for name in specs.ours for c in specs.checks(name).values() if c.additional_deps]
    ours = {name: specs.key(name) for name in specs.ours}
    ties = [(ours[a], ours[b]) for a, b in api.tied_models(project._graph) if {a, b} <= ours.keys()]
    seeds = {ours[name] for name in project._graph.seeds if name in ours}
    steps = list(Layout(specs.models(ours), others, checks, ties, seeds).steps())
    levels = {spec.key: step.stage.level for step in steps for spec in step.models}
    # A test that reads a model of a later step cannot be a check of this one.
    detached = {
        check.metadata[DBT_ID]
        for check in checks
        if any(levels.get(d.asset_key, 0) > levels[check.asset_key] for d in check.additional_deps)
    }
    for number, step in enumerate(steps, 1):
        name = named(project) if number == 1 else named(project, str(number))
        # Of the steps that can start, the user's go first. A step that fails can then take over
        # more, since more is ready.
        tags = {STAGE_TAG: str(step.stage.level), "dagster/priority": str(-number)}
        op = OpSettings(name, tags, io_manager_key=manager.key, resources=dict([manager]))
        yield _standard(project, specs, step.models, op, detached)


def _standard(
    project: RockyProject,
    specs: Specs,
    chosen: Sequence[dg.AssetSpec],
    op: OpSettings,
    detached: Set[str] = frozenset(),
) -> dg.AssetsDefinition:
    resource_key = project.name

    def build(context: dg.AssetExecutionContext) -> Iterator[Result | Logged]:
        rocky: RockyResource = getattr(context.resources, resource_key)
        missing = set(context.selected_asset_keys)
        try:
            for result in rocky.run(context):
                if isinstance(result, dg.MaterializeResult):
                    missing.discard(result.asset_key)
                yield result
        except dg.Failure as failure:
            # Any other refusal promises that nothing was written, so nothing is.
            lacks_source = isinstance(failure.__context__, api.MissingSource)
            if lacks_source or "rocky/run_id" in failure.metadata:
                yield from take_over(context, project, rocky, has_failed=True, is_whole=not missing)
            raise
        yield from take_over(context, project, rocky, has_failed=False, is_whole=not missing)

    op = replace(op, resource_keys={resource_key})
    return multi_asset(project, specs, chosen, op, detached_tests=detached)(build)
