"""All that this package uses of Dagster beyond its public API."""

import os
from collections.abc import Mapping, Sequence

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph import AssetGraph as AssetGraph
from dagster._core.events import AssetMaterializationPlannedData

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
