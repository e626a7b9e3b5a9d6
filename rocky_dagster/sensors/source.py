"""The sensor that builds what lies below a changed source."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4

import dagster as dg

from rocky_dagster.context import CHANGE_TAG, assets_with_event
from rocky_dagster.drafts import LeftOut, left_out_of, still_waiting
from rocky_dagster.project import RockyProject, named
from rocky_dagster.sensors.ticks import (
    asset_graph,
    listed,
    read_cursor,
    requestable,
    stages,
    with_inseparable,
)
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

_CHANGES_KEPT = 20


class _Change(api.Value):
    id: str
    sources: frozenset[str]  # a short hash of each


class _SourceCursor(api.Value):
    seen: tuple[str, ...] = ()  # a short hash of each source with its version
    # Oldest first: those that wait for a draft or a re-execution, and the one being worked on.
    changes: tuple[_Change, ...] = ()


def rocky_source_sensor(
    project: RockyProject,
    *,
    asset_selection: dg.AssetSelection | None = None,
    translator: RockyTranslator | None = None,
    name: str | None = None,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
    minimum_interval_seconds: int = 300,
) -> dg.SensorDefinition:
    """Record each raw source's data version, and request the assets below one that changed.

    On DuckDB a tick scans the sources, unless a run holds the warehouse. On a server it reads their
    versions. Of a partitioned asset it requests the newest partition. `asset_selection` limits what
    it requests, and so what it looks at.

    Example::

        rocky_source_sensor(project, asset_selection=dg.AssetSelection.groups("marts"))
    """
    allowed = dg.AssetSelection.all() if asset_selection is None else asset_selection

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _SensorTick(context, project, translator, allowed).result()

    return dg.SensorDefinition(
        name or named(project, "source_sensor"),
        evaluation_fn=evaluate,
        asset_selection=allowed.required_multi_asset_neighbors(),
        default_status=default_status,
        minimum_interval_seconds=minimum_interval_seconds,
        description="Observes the raw sources, and builds what is downstream of a change.",
    )


class _SensorTick:
    def __init__(
        self,
        context: dg.SensorEvaluationContext,
        project: RockyProject,
        translator: RockyTranslator | None,
        allowed: dg.AssetSelection,
    ) -> None:
        self._context = context
        self._project = project
        self._assets = asset_graph(context)
        self._allowed = allowed.resolve(self._assets)
        nodes = self._assets.asset_nodes
        self._parents = {node.key: node.parent_keys for node in nodes}
        self._children = {node.key: node.child_keys for node in nodes}
        self._cursor = read_cursor(context, _SourceCursor) or _SourceCursor()
        self._sources = self._raw_sources(translator)

    def result(self) -> dg.SensorResult:
        """Return the tick's result. It finishes one change before it looks for the next."""
        stalled = []
        for change in reversed(self._cursor.changes):
            runs = self._context.instance.get_runs(dg.RunsFilter(tags={CHANGE_TAG: change.id}))
            if going := [run.run_id for run in runs if not run.is_finished]:
                return dg.SensorResult(skip_reason=f"Waiting for run {listed(going)}.")
            wanted, held = self._left(change, runs)
            if request := self._next_request(change, wanted, held):
                return dg.SensorResult([request])
            if held:
                stalled.append(change)
        self._cursor = _SourceCursor(seen=self._cursor.seen, changes=tuple(reversed(stalled)))
        try:
            graph, queries = self._project._graph, self._project._outline.source_queries
            versions = api.source_versions(graph, self._sources, queries)
        except api.RockyError as error:
            reason = f"The sources are observed on a later tick: {error.message}"
            return dg.SensorResult(skip_reason=reason, cursor=self._cursor.model_dump_json())
        return self._answer(versions)

    def _answer(self, versions: list[api.SourceVersion]) -> dg.SensorResult:
        for source in versions:
            for problem in source.problems:
                self._context.log.warning(f"source {source.table}: {problem}")
        marks = {
            _short(source.table.key, source.version): source
            for source in versions
            if source.version
        }
        seen = set(self._cursor.seen)
        changed = [source for mark, source in marks.items() if mark not in seen]
        new = _Change(id=uuid4().hex, sources=frozenset(_short(s.table.key) for s in changed))
        changes = [change for change in self._cursor.changes if not change.sources <= new.sources]
        changes += [new] if changed else []
        cursor = _SourceCursor(seen=tuple(marks), changes=tuple(changes[-_CHANGES_KEPT:]))
        request = self._next_request(new, *self._left(new, []))
        unread = [source.table.short for source in versions if not source.version]
        reason = "Nothing to build below the change." if changed else "No source has changed."
        reason += f" Could not read {listed(unread)}." if unread else ""
        return dg.SensorResult(
            run_requests=[request] if request else [],
            skip_reason=None if request else reason,
            cursor=cursor.model_dump_json(),
            asset_events=[self._event(s, key) for s in changed for key in self._sources[s.table]],
        )

    def _event(
        self, source: api.SourceVersion, key: dg.AssetKey
    ) -> dg.AssetMaterialization | dg.AssetObservation:
        """Return the event that records a source's new version.

        Dagster takes an asset's version from one kind of event, which depends on the asset. A
        version on the other kind would leave its readers looking stale for good.
        """
        node, version = self._assets.get(key), str(source.version)
        metadata: dict[str, Any] = {"rocky/source_version": dg.MetadataValue.text(version)}
        if source.rows is not None:
            metadata["dagster/row_count"] = source.rows
        if node.is_materializable or node.is_partitioned:
            return dg.AssetObservation(node.key, "Its contents changed", metadata)
        kind = dg.AssetObservation if node.is_observable else dg.AssetMaterialization
        tags = {"dagster/data_version": version}
        return kind(node.key, "Its contents changed", metadata, tags=tags)

    def _left(
        self, change: _Change, runs: Iterable[dg.DagsterRun]
    ) -> tuple[set[dg.AssetKey], set[dg.AssetKey]]:
        """Return the assets still to build, and those of them that wait for a failure or a draft.

        `runs` are the finished runs of this change, newest first.
        """
        changed = (table for table in self._sources if _short(table.key) in change.sources)
        roots = [key for table in changed for key in self._sources[table]]
        instance = self._context.instance
        succeeded: dict[dg.AssetKey, bool] = {}
        left_out: dict[dg.AssetKey, LeftOut] = {}
        for run in runs:
            keys = set(run.asset_selection or self._allowed)
            if run.is_success and (found := left_out_of(instance, run)):
                left_out = {a.key: a for a in found if a.key not in succeeded} | left_out
                # Dagster also skips every step that reads one of those.
                keys &= assets_with_event(instance, run, dg.DagsterEventType.ASSET_MATERIALIZATION)
            for key in keys - left_out.keys():
                succeeded.setdefault(key, run.is_success)
        failed = [key for key, success in succeeded.items() if not success]
        wanted = (self._below(roots) & self._allowed) - succeeded.keys()
        waiting = still_waiting(self._project, left_out.values())
        return wanted, wanted & (waiting | self._below([*failed, *waiting]))

    def _next_request(
        self, change: _Change, wanted: set[dg.AssetKey], held: set[dg.AssetKey]
    ) -> dg.RunRequest | None:
        possible = requestable(self._assets, wanted - held)
        for keys, why in (
            (held, "they wait for a draft, or are below a run that failed"),
            (wanted - held - possible, "they have no newest partition"),
        ):
            if names := sorted(key.to_user_string() for key in keys):
                self._context.log.warning(f"not requested, because {why}: {listed(names)}")
        stage = next(stages(self._assets, possible), None)
        if stage is None:
            return None
        return dg.RunRequest(
            asset_selection=with_inseparable(self._assets, stage.keys),
            partition_key=stage.partition_key,
            tags={CHANGE_TAG: change.id},
        )

    def _raw_sources(
        self, translator: RockyTranslator | None
    ) -> dict[api.TableName, set[dg.AssetKey]]:
        """Return the sources to watch, without those that Python assets make from our models."""
        graph, specs = self._project._graph, self._project._specs(translator)
        ours = self._below(map(specs.key, specs.ours))
        watched = api.reachable(self._allowed, self._parents) - ours
        raw, found = {*api.sources_of(graph)}, dict[api.TableName, set[dg.AssetKey]]()
        for source in (s for name in graph.stored for s in self._project._outline.sources(name)):
            if source.table in raw and specs.key(source) in watched:
                found.setdefault(source.table, set()).add(specs.key(source))
        return found

    def _below(self, keys: Iterable[dg.AssetKey]) -> set[dg.AssetKey]:
        children = {child for key in keys for child in self._children.get(key, ())}
        return api.reachable(children, self._children)


def _short(*values: object) -> str:
    return api.digest(*values)[:12]
