"""The sensor that puts runs from outside Dagster on their assets."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import dagster as dg
from pydantic import Field

from rocky_dagster import internals, reloading
from rocky_dagster.checks import check_outcome, quality_outcome
from rocky_dagster.internals import record_failed_run
from rocky_dagster.metadata import (
    brief,
    built_schema,
    materialization_metadata,
    partition_metadata,
    trouble_metadata,
)
from rocky_dagster.partitions import covered_keys, zone_of
from rocky_dagster.project import RockyProject, named
from rocky_dagster.sensors.ticks import asset_graph, read_cursor
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

# Dagster gives a tick 60 seconds. What is left over waits for the next.
TICK_SECONDS = 20.0

_RUN_ID = "rocky/run_id"
_PAGE = 1000
_PARENT_EVENTS = 20
_MOST_FAILED = 400  # partitions of one build that are marked, at an event each

_Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation


class _Cursor(api.RunCursor):
    # The models that ran while no asset stood for them, each with its quoted table.
    unloaded: dict[str, str] = Field(default_factory=dict)


def rocky_history_sensor(
    project: RockyProject,
    *,
    translator: RockyTranslator | None = None,
    name: str | None = None,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds: int = 30,
) -> dg.SensorDefinition:
    """Report what `rocky run` built, skipped and checked on the assets, once.

    It follows only the runs that wrote where the project's assets do. Of those from before its
    first tick, it reports each model's last.
    """

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        if reloading.is_pending():
            # On the old graph, a model with a new parent would look stale once it is loaded.
            return dg.SensorResult(skip_reason="Waiting for the code location to reload.")
        reporter = _Reporter(context, project, translator)
        try:
            reporter.catch_up()
            message = (
                f"Reported {reporter.count} events from outside runs."
                if reporter.count
                else "No new run from outside Dagster."
            )
        except api.StateError as error:
            message = f"Cannot read the history: {error}"
        cursor = _Cursor(**dict(reporter.place), unloaded=reporter.unloaded)
        return dg.SensorResult(skip_reason=message, cursor=cursor.model_dump_json())

    return dg.SensorDefinition(
        name or named(project, "history_sensor"),
        evaluation_fn=evaluate,
        default_status=default_status,
        minimum_interval_seconds=minimum_interval_seconds,
        description="Shows runs that were started outside Dagster on their assets.",
    )


class _Reporter:
    """Writes each event itself, because a child's names the stored event of its parent.

    It asks Dagster what it has before it writes, so a lost cursor repeats nothing.
    """

    def __init__(
        self,
        context: dg.SensorEvaluationContext,
        project: RockyProject,
        translator: RockyTranslator | None,
    ) -> None:
        self._context = context
        self._instance = context.instance
        self._project = project
        self._specs = project._specs(translator)
        self._assets = asset_graph(context)
        self._models = set(project._graph.stored)
        cursor = read_cursor(context, _Cursor) or _Cursor.first()
        self.place = api.RunCursor(mark=cursor.mark, backlog_until=cursor.backlog_until)
        self.unloaded = dict(cursor.unloaded)
        self.count = 0

    def catch_up(self) -> None:
        deadline, start = time.monotonic() + TICK_SECONDS, self.place
        project = self._project

        def is_time_up() -> bool:
            return time.monotonic() > deadline and (self.count > 0 or self.place != start)

        self._report_newly_loaded()
        executions = api.outside_executions(
            project.state_path, project._graph, project.target, start
        )
        with closing(executions):
            for place, outside in executions:
                for event in self._events(outside) if outside else ():
                    if is_time_up():
                        return
                    self._instance.report_runless_asset_event(event)
                    self.count += 1
                self.place = place
                if is_time_up():
                    return

    def _report_newly_loaded(self) -> None:
        """Report the last result of each model that ran before a reload gave it an asset."""
        project, start = self._project, api.RunCursor.first()
        names = {name for name, table in self.unloaded.items() if self._key(name, table)}
        if not names:
            return
        latest = api.outside_executions(project.state_path, project._graph, project.target, start)
        with closing(latest):
            for place, outside in latest:
                # The rest follow in their order, after any parents that they read.
                is_passed = place.mark.at <= self.place.mark.newest
                if outside and is_passed and outside.digest.execution.model_name in names:
                    for event in self._events(outside):
                        self._instance.report_runless_asset_event(event)
                        self.count += 1
        self.unloaded = {name: table for name, table in self.unloaded.items() if name not in names}

    def _events(self, outside: api.OutsideExecution) -> Iterator[_Event]:
        run, execution = outside.digest.run, outside.digest.execution
        table = self._project._deployed.quoted(execution.table)
        key = self._key(execution.model_name, table)
        if key is None:
            self.unloaded[execution.model_name] = table
            self._context.log.warning(
                f"run {run.run_id}: no loaded asset stands for {execution.table}, so model "
                f"{execution.model_name} is reported once one does"
            )
            return
        partitions = self._partitions(key, outside)
        known = self._recorded(self._instance.fetch_materializations, key, outside)
        if new := [part for part in partitions if part not in known]:
            breaches = [b for b in run.budget_breaches if b.model == execution.model_name]
            metadata = trouble_metadata(outside.alerts or (), breaches)
            metadata |= materialization_metadata(outside.digest)
            metadata |= built_schema(self._assets.get(key).metadata, outside.columns)
            tags, of_each = self._versions(key, execution), partition_metadata(outside.digest)
            for partition in new:
                own = metadata if partition == partitions[-1] else brief(metadata)
                version = outside.digest.version_of(partition)
                yield dg.AssetMaterialization(
                    key,
                    f"Run outside Dagster, at {execution.finished_at:%Y-%m-%d %H:%M:%S} UTC",
                    own | of_each.get(partition or "", {}),
                    partition,
                    tags | ({"dagster/data_version": version} if version else {}),
                )
        has_failed = execution.status is api.ModelStatus.FAILED
        if has_failed or not partitions:
            if not self._recorded(self._instance.fetch_observations, key, outside):
                if has_failed and not (outside.is_overtaken or outside.is_rechecked):
                    self._mark_failed(key, outside)
                yield _observation(key, outside)
                # A build that was not published has no materialization, but its checks count.
                if has_failed and execution.checks and not outside.is_rechecked:
                    yield from self._checks(outside, None)
        elif not outside.is_rechecked:
            yield from self._checks(outside, None if new else max(known.values()))

    def _mark_failed(self, key: dg.AssetKey, outside: api.OutsideExecution) -> None:
        """Turn the asset's status to failed, which takes a run."""
        run_id, execution = outside.digest.run.run_id, outside.digest.execution
        partitions: Sequence[str | None] = [None]
        if defined := self._assets.get(key).partitions_def:
            zone = zone_of(self._project._graph, execution.model_name)
            partitions = [*covered_keys(defined, outside.failed_partitions, zone)][-_MOST_FAILED:]
        if partitions:
            record_failed_run(
                self._instance,
                str(uuid.uuid5(uuid.NAMESPACE_URL, f"{run_id}/{key.to_user_string()}")),
                named(self._project, "outside_run"),
                {_RUN_ID: run_id, "dagster/max_retries": "0"},
                key,
                partitions,
                f"The run {run_id}, outside Dagster, failed: {outside.error}",
            )

    def _key(self, name: str, table: str) -> dg.AssetKey | None:
        if name not in self._models or self._project.table(name) != table:
            return None
        key = self._specs.key(name)
        return key if self._assets.has(key) else None

    def _partitions(self, key: dg.AssetKey, outside: api.OutsideExecution) -> list[str | None]:
        defined = self._assets.get(key).partitions_def
        if defined is None:
            return [None] if outside.partitions and not outside.is_overtaken else []
        zone = zone_of(self._project._graph, outside.digest.execution.model_name)
        return [*covered_keys(defined, filter(None, outside.partitions), zone)]

    def _recorded(
        self,
        fetch: Callable[..., dg.EventRecordsResult],
        key: dg.AssetKey,
        outside: api.OutsideExecution,
    ) -> dict[str | None, float]:
        """Return the partitions that Dagster has an event of this run for, each with its time."""
        since = outside.digest.execution.started_at.timestamp()
        wanted = dg.AssetRecordsFilter(key, after_timestamp=since)
        found: dict[str | None, float] = {}
        page = None
        while page is None or page.has_more:
            page = fetch(wanted, limit=_PAGE, cursor=page.cursor if page else None)
            for record in page.records:
                event = record.asset_materialization or record.asset_observation
                run_id = event.metadata.get(_RUN_ID) if event else None
                if run_id and run_id.value == outside.digest.run.run_id:
                    found[record.partition_key] = record.timestamp
        return found

    def _checks(
        self, outside: api.OutsideExecution, reported_at: float | None
    ) -> Iterator[dg.AssetCheckEvaluation]:
        """Yield new check results. `reported_at` is when an earlier tick reported the build."""
        execution = outside.digest.execution
        placed = partial(api.with_places, self._project._graph, execution.model_name)
        outcomes = {result.name: check_outcome(placed(result)) for result in execution.checks}
        if execution.status is not api.ModelStatus.FAILED:
            outcomes[api.QUALITY] = quality_outcome(outside.alerts)
        for name, outcome in outcomes.items():
            key = self._specs.check_key(execution.model_name, name)
            if key is None or key not in self._assets.asset_check_keys:
                continue
            if reported_at and (internals.last_checked_at(self._instance, key) or 0) >= reported_at:
                continue
            yield dg.AssetCheckEvaluation(
                key.asset_key,
                key.name,
                outcome.passed,
                {**outcome.metadata, _RUN_ID: dg.MetadataValue.text(outside.digest.run.run_id)},
                severity=outcome.severity,
                description=outcome.description,
            )

    def _versions(self, key: dg.AssetKey, execution: api.Execution) -> dict[str, str]:
        parents = self._assets.get(key).parent_keys
        return internals.version_tags(
            execution.definition_key,
            execution.data_version or execution.build_id,
            {parent: self._as_read(parent, execution) for parent in parents},
        )

    def _as_read(self, parent: dg.AssetKey, reader: api.Execution) -> dg.EventLogRecord | None:
        """Return the parent's last event before the build. Ours are written late, but in order."""
        is_observed = self._assets.get(parent).is_observable
        instance = self._instance
        fetch = instance.fetch_observations if is_observed else instance.fetch_materializations
        for record in fetch(parent, _PARENT_EVENTS).records:
            event = record.asset_materialization
            is_ours = not record.run_id and event and _RUN_ID in event.metadata
            if is_ours or record.timestamp <= reader.finished_at.timestamp():
                return record
        return None


def _observation(key: dg.AssetKey, outside: api.OutsideExecution) -> dg.AssetObservation:
    """Return an observation, for what must not become the asset's latest materialization."""
    execution = outside.digest.execution
    if execution.status is api.ModelStatus.FAILED:
        description = "Failed in a run outside Dagster"
    elif outside.is_overtaken:
        description = "Run outside Dagster, and since then in Dagster"
    else:
        description = "Run outside Dagster, for none of the asset's partitions"
    texts = {
        _RUN_ID: outside.digest.run.run_id,
        "rocky/status": execution.status.value,
        "rocky/reason": execution.reason,
        "rocky/error": outside.error,
    }
    metadata = {name: dg.MetadataValue.text(text) for name, text in texts.items() if text}
    return dg.AssetObservation(key, description, metadata)
