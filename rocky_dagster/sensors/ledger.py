"""The sensor that turns budget breaches, quality alerts and unrecorded runs into events."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import dagster as dg

from rocky_dagster.metadata import COLUMN_SCHEMA, table
from rocky_dagster.project import RockyProject, named
from rocky_dagster.schedules.rollups import GROUP
from rocky_dagster.sensors.ticks import read_cursor
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

OnIncident = Callable[[dg.SensorEvaluationContext, api.Incident], object]

_ATTEMPTS = 10
_UNDELIVERED_KEPT = 50
_SHOWN = 20
_COLUMNS = ("seen (UTC)", "severity", "kind", "incident", "run")


class _Undelivered(api.Value):
    incident: api.Incident
    attempts: int


class _LedgerCursor(api.Value):
    place: api.IncidentCursor
    undelivered: tuple[_Undelivered, ...] = ()
    shown: tuple[tuple[str, ...], ...] | None = None  # the newest incidents, as rows


def rocky_runs_asset(project: RockyProject) -> dg.AssetSpec:
    """An external asset on which the ledger sensor lists the pipeline's newest incidents."""
    return dg.AssetSpec(
        named(project, "runs"),
        description=f"The last {_SHOWN} budget breaches, quality alerts and runs that never ended "
        f"in the pipeline {project.pipeline}. The ledger sensor keeps the list.",
        group_name=GROUP,
        metadata={COLUMN_SCHEMA: table(_COLUMNS, []).schema},
    )


def rocky_ledger_sensor(
    project: RockyProject,
    *,
    on_incident: OnIncident | None = None,
    required_resource_keys: set[str] | None = None,
    translator: RockyTranslator | None = None,
    name: str | None = None,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds: int = 60,
) -> dg.SensorDefinition:
    """Log each budget breach, quality alert and unrecorded run as an observation.

    `on_incident` is called with each. If it raises, it gets that incident again on later ticks.
    The resources in `required_resource_keys` are on the context that it is given.

    Example::

        def alert(context, incident: RockyIncident):
            context.resources.pager.send(incident.message)

        rocky_ledger_sensor(project, on_incident=alert, required_resource_keys={"pager"})
    """

    def key_of(incident: api.Incident, models: set[str]) -> dg.AssetKey:
        if incident.model is not None and incident.model in models:
            return project._specs(translator).key(incident.model)
        return dg.AssetKey(named(project, "runs"))

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = read_cursor(context, _LedgerCursor)
        try:
            place, incidents = api.incidents_after(
                project._deployed.pipeline,
                project.target,
                project.state_path,
                cursor.place if cursor else None,
            )
        except api.StateError as error:
            return dg.SensorResult(skip_reason=f"Cannot read the ledger: {error}")
        for incident in incidents:
            context.log.warning(f"{incident.kind}: {incident.message}")
        due = [*(cursor.undelivered if cursor else ())]
        due += (_Undelivered(incident=incident, attempts=0) for incident in incidents)
        undelivered = _deliver(context, on_incident, due) if on_incident else ()
        message = f"New incidents: {len(incidents)}." if incidents else "No new incident."
        if undelivered:
            message += f" The callback failed for {len(undelivered)}, and will be tried again."
        models = set(project._graph.stored)
        events: list[dg.AssetObservation | dg.AssetMaterialization] = [
            _observation(key_of(incident, models), incident) for incident in incidents
        ]
        before = cursor.shown if cursor else None
        shown = (*map(_row, reversed(incidents)), *(before or ()))[:_SHOWN]
        if shown != before:
            events.append(_listing(dg.AssetKey(named(project, "runs")), shown))
        moved = _LedgerCursor(place=place, undelivered=undelivered, shown=shown)
        return dg.SensorResult(
            skip_reason=message, cursor=moved.model_dump_json(), asset_events=events
        )

    return dg.SensorDefinition(
        name or named(project, "ledger_sensor"),
        evaluation_fn=evaluate,
        required_resource_keys=required_resource_keys,
        default_status=default_status,
        minimum_interval_seconds=minimum_interval_seconds,
        description="Reports budget breaches, quality alerts and runs that never ended.",
    )


def _deliver(
    context: dg.SensorEvaluationContext, callback: OnIncident, due: list[_Undelivered]
) -> tuple[_Undelivered, ...]:
    """Call back with each incident, and return those to try again.

    The tick must not fail, or the next would repeat those that were delivered.
    """
    again: list[_Undelivered] = []
    for delivery in due:
        try:
            callback(context, delivery.incident)
        except Exception:
            retries = delivery.attempts + 1 < _ATTEMPTS and len(again) < _UNDELIVERED_KEPT
            fate = "will be tried again" if retries else "is given up"
            context.log.exception(f"the callback failed, and {fate}: {delivery.incident.message}")
            if retries:
                again.append(
                    _Undelivered(incident=delivery.incident, attempts=delivery.attempts + 1)
                )
    return tuple(again)


def _row(incident: api.Incident) -> tuple[str, ...]:
    seen = f"{datetime.now(UTC):%Y-%m-%d %H:%M}"
    return seen, incident.severity, incident.kind, incident.message, incident.run_id


def _listing(key: dg.AssetKey, rows: Sequence[tuple[str, ...]]) -> dg.AssetMaterialization:
    """An overview shows only the last observation, so the list is a materialization."""
    listed = {"rocky/incidents": table(_COLUMNS, rows)} if rows else {}
    return dg.AssetMaterialization(key, metadata={"dagster/row_count": len(rows), **listed})


def _observation(key: dg.AssetKey, incident: api.Incident) -> dg.AssetObservation:
    texts = {
        "rocky/incident": incident.kind,
        "rocky/incident_severity": incident.severity,
        "rocky/incident_message": incident.message,
        "rocky/incident_run_id": incident.run_id,
    }
    metadata: dict[str, dg.TextMetadataValue | dg.DagsterRunMetadataValue] = {
        name: dg.MetadataValue.text(text) for name, text in texts.items()
    }
    if incident.dagster_run_id:
        metadata["rocky/incident_run"] = dg.MetadataValue.dagster_run(incident.dagster_run_id)
    return dg.AssetObservation(key, incident.kind.replace("_", " ").capitalize(), metadata)
