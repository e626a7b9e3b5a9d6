"""What the engine needs to know about the Dagster run that it is part of."""

import dagster as dg

from rocky_dagster.specs import MODEL
from rocky_engine.run.options import Caller
from rocky_engine.state.records import Trigger

_TRIGGER_TAGS = {
    "dagster/schedule_name": Trigger.SCHEDULE,
    "dagster/sensor_name": Trigger.SENSOR,
    "dagster/auto_materialize": Trigger.SENSOR,
}


def selected_models(context: dg.AssetExecutionContext) -> dict[str, dg.AssetKey]:
    """The models of this step."""
    specs = context.assets_def.specs_by_key
    return {specs[key].metadata[MODEL]: key for key in context.selected_asset_keys}


def parents_built_elsewhere(context: dg.AssetExecutionContext) -> frozenset[str]:
    """The parents that another step of this run, or of a run that it re-executes, was to build.

    Dagster splits a multi-asset around a Python asset. The second half must read what the first
    half built, and not defer it.
    """
    planned: set[dg.AssetKey | None] = set()
    run: dg.DagsterRun | None = context.run
    while run:
        kind = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
        entries = context.instance.all_logs(run.run_id, of_type=kind)
        planned |= {entry.get_dagster_event().asset_key for entry in entries}
        run = context.instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
    specs = context.assets_def.specs_by_key
    deps = (dep for key in context.selected_asset_keys for dep in specs[key].deps)
    return frozenset(
        dep.metadata[MODEL] for dep in deps if dep.asset_key in planned and MODEL in dep.metadata
    )


def caller(context: dg.AssetExecutionContext) -> Caller:
    triggers = (trigger for tag, trigger in _TRIGGER_TAGS.items() if tag in context.run.tags)
    return Caller("dagster", next(triggers, Trigger.MANUAL), context.run.run_id)
