"""All that this package uses of Dagster beyond its public API."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, TypeVar

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph import AssetGraph as AssetGraph
from dagster._core.events import AssetMaterializationPlannedData

Automation = TypeVar("Automation", dg.ScheduleDefinition, dg.SensorDefinition)

_RELOAD_SECONDS = 600


def is_dagster_dev() -> bool:
    """That command sets the variable, and every process that it starts inherits it."""
    return bool(os.getenv("DAGSTER_IS_DEV_CLI"))


def record_failed_run(
    instance: dg.DagsterInstance,
    run_id: str,
    job_name: str,
    tags: Mapping[str, str],
    key: dg.AssetKey,
    partitions: Sequence[str | None],
    message: str,
) -> None:
    """Store a run that was to build an asset and failed. Nothing is executed.

    Dagster takes an asset's status from the last run that planned it, and from no other event.
    A second call with the same id finishes the first one's work, if that was cut short.
    """
    run = instance.get_run_by_id(run_id) or instance.add_run(
        dg.DagsterRun(job_name, run_id, asset_selection=frozenset([key]), tags=dict(tags))
    )
    if run.is_finished:
        return
    for partition in partitions:
        planned = dg.DagsterEvent(
            dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED.value,
            job_name,
            event_specific_data=AssetMaterializationPlannedData(key, partition),
        )
        instance.report_dagster_event(planned, run_id)
    instance.report_run_failed(run, message)


def reload_code(socket: str) -> str | None:
    """Have a code server's proxy load the definitions anew. Return what kept it from trying.

    The web server and the daemon notice by themselves.
    """
    from dagster._core.errors import DagsterUserCodeUnreachableError
    from dagster._grpc.client import DagsterGrpcClient

    try:
        DagsterGrpcClient(socket=socket).reload_code(timeout=_RELOAD_SECONDS)
    except DagsterUserCodeUnreachableError as error:
        return str(error)
    return None


def argument_types(asset: dg.AssetsDefinition) -> Iterator[tuple[dg.AssetKey, object]]:
    """Yield the key of each input, with the class that annotates its argument."""
    for name, key in asset.node_keys_by_input_name.items():
        yield key, asset.node_def.input_def_named(name).dagster_type.typing_type


def with_keys_replaced(
    asset: dg.AssetsDefinition, keys: Mapping[dg.AssetKey, dg.AssetKey]
) -> dg.AssetsDefinition:
    return asset.with_attributes(asset_key_replacements=keys)


def outputs_managed_by(asset: dg.AssetsDefinition, manager: str) -> dict[dg.AssetKey, object]:
    """Return the assets that have this IO manager, each with its annotated class."""
    return {
        key: asset.node_def.output_def_named(name).dagster_type.typing_type
        for name, key in asset.keys_by_output_name.items()
        if asset.get_io_manager_key_for_asset_key(key) == manager
    }


def with_outputs_managed(
    asset: dg.AssetsDefinition, keys: Set[dg.AssetKey], manager: str
) -> dg.AssetsDefinition:
    """Return a copy of an op's assets, in which these have another IO manager."""
    op = asset.op
    outs = {name: dg.Out.from_definition(output) for name, output in op.output_dict.items()}
    for name in map(asset.get_output_name_for_asset_key, keys):
        outs[name] = outs[name]._replace(io_manager_key=manager)
    return _copied(asset, node_def=op.with_replaced_properties(op.name, outs=outs))


def with_resource(
    asset: dg.AssetsDefinition, key: str, resource: dg.ResourceDefinition
) -> dg.AssetsDefinition:
    return _copied(asset, resource_defs={**asset.resource_defs, key: resource})


def external_asset(
    spec: dg.AssetSpec, resources: Mapping[str, dg.ResourceDefinition]
) -> dg.AssetsDefinition:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.AssetsDefinition(specs=[spec], resource_defs=resources)


def _copied(asset: dg.AssetsDefinition, **changed: Any) -> dg.AssetsDefinition:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.AssetsDefinition.dagster_internal_init(**asset.get_attributes_dict() | changed)


def assets_brought_by(automation: Automation) -> list[Any]:
    """Return the definitions that a schedule or a sensor was given as its `target`."""
    if isinstance(automation, dg.ScheduleDefinition):
        return [*automation.target.assets_defs]
    return [asset for target in automation.targets for asset in target.assets_defs]


def without_assets(automation: Automation) -> Automation:
    """Return a copy that selects those assets only by their keys."""
    if isinstance(automation, dg.ScheduleDefinition):
        return automation.with_updated_job(automation.job)
    return automation.with_updated_jobs(automation.jobs)
