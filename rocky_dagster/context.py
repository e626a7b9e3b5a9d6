"""What the engine needs to know about the Dagster run that it is part of."""

from datetime import UTC

import dagster as dg

from rocky_dagster.specs import MODEL
from rocky_engine.run.options import Caller
from rocky_engine.state.records import Trigger
from rocky_engine.warehouse.facts import Interval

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


def time_window(context: dg.AssetExecutionContext) -> Interval | None:
    """The time that the run's partitions cover, in UTC, if the assets are partitioned by time."""
    defined = context.assets_def.partitions_def
    if not isinstance(defined, dg.TimeWindowPartitionsDefinition) and not (
        isinstance(defined, dg.MultiPartitionsDefinition) and defined.has_time_window_dimension
    ):
        return None
    window = context.partition_time_window
    return Interval(
        *(edge.astimezone(UTC).replace(tzinfo=None) for edge in (window.start, window.end))
    )


def caller(context: dg.AssetExecutionContext) -> Caller:
    triggers = (trigger for tag, trigger in _TRIGGER_TAGS.items() if tag in context.run.tags)
    return Caller("dagster", next(triggers, Trigger.MANUAL), context.run.run_id)
