"""Turns the events of a run into Dagster's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import dagster as dg

from rocky_engine.run import events
from rocky_engine.run.result import RunResult
from rocky_engine.state.records import Execution, ModelStatus


def report(
    context: dg.AssetExecutionContext,
    stream: Iterable[events.Event],
    keys: Mapping[str, dg.AssetKey],
) -> Iterator[dg.MaterializeResult[None]]:
    """Yield each model as it finishes, so that a later failure does not lose it."""
    run_id = ""
    for event in stream:
        match event:
            case events.Notice(message, is_warning):
                (context.log.warning if is_warning else context.log.info)(message)
            case events.RunStarted():
                run_id = event.run_id
                context.log.info(f"Rocky run {run_id}, state in {event.state_path}")
            case events.ModelFinished(execution) if execution.status is not ModelStatus.FAILED:
                yield _materialization(keys[execution.model_name], execution, run_id)
            case events.RunFinished(result) if result.failures or result.interrupted:
                raise _failure(result)


def _materialization(
    key: dg.AssetKey, execution: Execution, run_id: str
) -> dg.MaterializeResult[None]:
    """A skip is one too, with the old data version: downstream steps run, and none turns stale."""
    metadata: dict[str, Any] = {
        "rocky/decision": dg.MetadataValue.text(execution.decision.value),
        "rocky/reason": dg.MetadataValue.text(execution.reason),
        "rocky/run_id": dg.MetadataValue.text(run_id),
        "rocky/table": dg.MetadataValue.text(str(execution.table)),
        "rocky/duration_ms": execution.duration_ms,
        "rocky/saved_ms": execution.saved_ms,
    }
    if execution.row_count is not None:
        metadata["dagster/row_count"] = execution.row_count
    if execution.deferred:
        tables = {
            read.upstream: f"{read.table} in {read.database}" if read.database else read.table
            for read in execution.deferred
        }
        metadata["rocky/deferred"] = dg.MetadataValue.json(tables)
    version = dg.DataVersion(str(execution.data_version))
    return dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)


def _failure(result: RunResult) -> dg.Failure:
    lines = result.failures
    if result.contained:
        lines.append(f"Not run: {', '.join(each.model for each in result.contained)}")
    metadata = {"rocky/run_id": dg.MetadataValue.text(str(result.run_id))}
    return dg.Failure("\n".join(lines) or "the run was interrupted", metadata=metadata)
