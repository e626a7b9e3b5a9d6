"""The `rocky_assets` decorator, and a condition for the assets below its models."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from rocky_dagster.errors import as_definition_error
from rocky_dagster.partitions import require_time_windows
from rocky_dagster.project import RockyProject
from rocky_dagster.specs import MODEL, Specs
from rocky_dagster.translator import RockyTranslator

PROJECT_TAG = "rocky/project"
OUTLINE_TAG = "rocky/outline"
USERS_SEEDS_TAG = "rocky/users_seeds"  # a JSON list of the seeds that the user's own assets load

Decorator = Callable[[Callable[..., Any]], dg.AssetsDefinition]


def rocky_assets(
    *,
    project: RockyProject,
    select: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    translator: RockyTranslator | None = None,
    partitions_def: dg.PartitionsDefinition[str] | None = None,
    name: str | None = None,
) -> Decorator:
    """Define one asset for each selected model, in a multi-asset that can run any subset.

    `select` and `exclude` take what `rocky run --select` takes. Loading opens no warehouse.
    Seeds are left to `rocky_seeds`.

    Example::

        @rocky_assets(project=project, select="tag:core")
        def core(context: AssetExecutionContext, rocky: RockyResource):
            yield from rocky.run(context)
    """
    names = [name for name in project._select(select, exclude) if name not in project._graph.seeds]
    if not names:
        raise dg.DagsterInvalidDefinitionError(f"no model of {project!r} is selected")
    with as_definition_error():
        specs = project._specs(translator)
        models = specs.models(names)
    if partitions_def:
        models = [spec.replace_attributes(partitions_def=partitions_def) for spec in models]
    return multi_asset(project, specs, models, name)


def eager_on_change() -> dg.AutomationCondition[Any]:
    """Like `AutomationCondition.eager()`, but a parent's skip requests nothing.

    Example::

        @dg.asset(deps=[report], automation_condition=eager_on_change())
        def forecast(): ...
    """
    when = dg.AutomationCondition
    parent_changed = when.any_deps_match(when.data_version_changed()).with_label("any_deps_changed")
    return when.eager().replace("any_deps_updated", parent_changed).with_label("eager_on_change")


def multi_asset(
    project: RockyProject, specs: Specs, chosen: Sequence[dg.AssetSpec], name: str | None
) -> Decorator:
    models = (spec.metadata[MODEL] for spec in chosen)
    for spec in chosen:
        require_time_windows(project._outline, spec.metadata[MODEL], spec.partitions_def)
    by_time = any(isinstance(s.partitions_def, dg.TimeWindowPartitionsDefinition) for s in chosen)
    return dg.multi_asset(
        name=name,
        specs=chosen,
        check_specs=[check for model in models for check in specs.checks(model).values()],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run() if by_time else None,
        op_tags={
            PROJECT_TAG: project._identity,
            OUTLINE_TAG: project._outline.key,
            USERS_SEEDS_TAG: json.dumps(sorted({*project._graph.seeds}.difference(specs.ours))),
        },
    )
