"""One Dagster step: has the engine build and check its models, and reports them as they finish."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import dagster as dg

from rocky_dagster import context as dagster_run
from rocky_dagster.checks import QUALITY, check_outcome, quality_outcome
from rocky_dagster.metadata import built_schema, materialization_metadata
from rocky_dagster.partitions import covered_keys
from rocky_dagster.specs import MODEL
from rocky_engine import api

Result = dg.MaterializeResult[None] | dg.AssetCheckResult


class DagsterStep:
    def __init__(
        self,
        context: dg.AssetExecutionContext,
        graph: api.Graph,
        options: api.RunOptions,
        left_out: Set[str],
    ) -> None:
        """The models in `left_out` get no result, and neither do their checks."""
        self._context = context
        self._graph = graph
        self._parents = dagster_run.parent_models(context)
        # The engine loads the seeds that a selection reads, but one may be the user's own asset.
        read = {parent for name in options.models for parent in self._read_by(name)}
        foreign = read.intersection(graph.seeds).difference(self._parents)
        self._options = replace(options, exclude=tuple(sorted(foreign)))
        keys, checks = dagster_run.selected_models(context), dagster_run.selected_checks(context)
        self._keys = {name: keys[name] for name in keys if name not in left_out}
        self._unreported = {name: checks[name] for name in checks if name not in left_out}

    def run(self) -> Generator[Result, None, None]:
        options, result, gone = self._options, None, self._vanished_copies()
        options = replace(options, models=tuple(n for n in options.models if n not in gone))
        attempts = dagster_run.earlier_attempts(self._context) if options.models else []
        finished = (
            api.finished_earlier(self._graph, options, attempts, self._has_newer_source)
            if attempts
            else {}
        )
        for entry in (entry for name, entry in finished.items() if name in self._keys):
            yield self._materialization(api.ModelDigest(entry.run, api.carried_over(entry)))
        if left := tuple(name for name in options.models if name not in finished):
            elsewhere = options.built_elsewhere.union(finished)
            result = yield from self._build(
                replace(options, models=left, built_elsewhere=elsewhere)
            )
        if not (result and result.interrupted):
            yield from self._inspect(self._unreported.keys() - {*left, *gone})
        if result and (result.failures or result.interrupted):
            raise _failure(result)
        if gone:
            names = ", ".join(sorted(gone))
            raise dg.Failure(
                f"these copies no longer have a source: {names}; reload the code location"
            )

    def _read_by(self, name: str) -> list[str]:
        return self._graph.stored_parents(name) if name in self._graph.models else []

    def _vanished_copies(self) -> set[str]:
        return {*self._options.models, *self._unreported} - self._graph.models.keys()

    def _has_newer_source(self, execution: api.Execution) -> bool:
        """Dagster would take the model's skip as proof that it has read the new version."""
        if execution.model_name not in self._keys:
            return False
        instance, since = self._context.instance, execution.started_at.timestamp()
        spec = self._context.assets_def.specs_by_key[self._keys[execution.model_name]]
        return any(
            fetch(dg.AssetRecordsFilter(dep.asset_key, after_timestamp=since), limit=1).records
            for dep in spec.deps
            if MODEL not in dep.metadata
            for fetch in (instance.fetch_materializations, instance.fetch_observations)
        )

    def _build(self, options: api.RunOptions) -> Generator[Result, None, api.RunResult]:
        log = self._context.log
        with closing(api.stream(self._graph, options)) as happenings, ExitStack() as stack:
            for event in happenings:
                match event:
                    case api.Notice(message, is_warning):
                        (log.warning if is_warning else log.info)(message)
                    case api.RunStarted():
                        log.info(f"Rocky run {event.run_id}, state in {event.state_path}")
                        run, store = (
                            event.record,
                            stack.enter_context(api.read_store(event.state_path)),
                        )
                    case api.ModelFinished() if (
                        event.execution.status is not api.ModelStatus.FAILED
                    ):
                        yield from self._finished(event, store, run)
                    case api.RunFinished(result):
                        # Some had to wait for the end, and some are those of a failing parent.
                        for each in result.check_results:
                            yield from self._checked(each.model, each.checks)
                        return result
        raise AssertionError("a run ends with RunFinished or with an error")

    def _digest(
        self, store: api.Store, run: api.RunRecord, event: api.ModelFinished
    ) -> api.ModelDigest:
        """The table is built, and Dagster must hear of it even if its history cannot be read."""
        try:
            return api.digest_of(store, run, event.execution)
        except api.StateError as error:
            self._context.log.warning(str(error))
            return api.ModelDigest(run, event.execution)

    def _finished(
        self, event: api.ModelFinished, store: api.Store, run: api.RunRecord
    ) -> Iterator[Result]:
        name, digest = event.execution.model_name, self._digest(store, run, event)
        if name not in self._keys:
            self._log_unselected_seed(digest)
            return
        spec = self._context.assets_def.specs_by_key[self._keys[name]]
        materialization = self._materialization(
            digest, built_schema(spec, event.columns, event.tags)
        )
        if spec.partitions_def and self._options.time_window is None:
            self._log_partitions(spec, digest, materialization)
        yield materialization
        yield from self._checked(name, event.execution.checks)
        if key := self._unreported.get(name, {}).pop(QUALITY, None):
            alerts = api.alerts_after(store, run, event.execution, event.quality)
            yield quality_outcome(alerts).as_result(key)

    def _materialization(
        self, digest: api.ModelDigest, more: Mapping[str, dg.TableSchema] | None = None
    ) -> dg.MaterializeResult[None]:
        """A skip is one too, with the old data version: the steps below run, none turns stale."""
        return dg.MaterializeResult(
            asset_key=self._keys[digest.execution.model_name],
            metadata={**materialization_metadata(digest), **(more or {})},
            data_version=dg.DataVersion(str(digest.execution.data_version)),
        )

    def _log_unselected_seed(self, digest: api.ModelDigest) -> None:
        """The engine looked at it for a selected reader's sake. Dagster should know of a load."""
        execution = digest.execution
        key = self._parents.get(execution.model_name)
        if key and execution.status is api.ModelStatus.SUCCESS:
            metadata = materialization_metadata(digest)
            versions = {
                "dagster/data_version": str(execution.data_version),
                "dagster/code_version": execution.definition_key,
            }
            self._context.log_event(dg.AssetMaterialization(key, None, metadata, tags=versions))

    def _log_partitions(
        self, spec: dg.AssetSpec, digest: api.ModelDigest, whole: dg.MaterializeResult[None]
    ) -> None:
        """The run named no partition, so the engine chose. Dagster should know which."""
        assert spec.partitions_def and whole.metadata
        brief = {n: whole.metadata[n] for n in ("rocky/decision", "rocky/reason", "rocky/run_id")}
        built = (key for batch in digest.execution.partitions for key in batch.keys)
        for key in covered_keys(spec.partitions_def, built):
            self._context.log_event(dg.AssetMaterialization(spec.key, None, brief, key))

    def _checked(self, model: str, results: Iterable[api.CheckResult]) -> Iterator[Result]:
        for result in results:
            if key := self._unreported.get(model, {}).pop(result.name, None):
                yield check_outcome(result).as_result(key)

    def _inspect(self, models: set[str]) -> Iterator[Result]:
        """The checks that were selected without their model."""
        wanted = {name: {*self._unreported[name]} for name in models}
        if queried := tuple(name for name, checks in wanted.items() if checks - {QUALITY}):
            elsewhere = self._options.built_elsewhere.union(self._options.models)
            options = replace(self._options, models=queried, built_elsewhere=elsewhere)
            inspected = api.inspect_tables(
                self._graph, options, self._context.log.info, lambda m, c: c in wanted[m]
            )
            for each in list(inspected):
                yield from self._checked(each.model, [each.result])
        for name in sorted(name for name, checks in wanted.items() if QUALITY in checks):
            alerts = None
            with suppress(api.StoreAbsent), api.read_store(self._options.state_path) as store:
                alerts = api.latest_alerts(store, name)
            yield quality_outcome(alerts).as_result(self._unreported[name].pop(QUALITY))


def _failure(result: api.RunResult) -> dg.Failure:
    lines = result.failures
    if result.contained:
        lines.append(f"Not run: {', '.join(each.model for each in result.contained)}")
    metadata = {"rocky/run_id": dg.MetadataValue.text(str(result.run_id))}
    return dg.Failure("\n".join(lines) or "the run was interrupted", metadata=metadata)
