"""A run of a dbt project from start to end. It needs a process to itself."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from rocky_engine.adapters.locks import locked
from rocky_engine.compiler.cache import Analyses
from rocky_engine.compiler.compiler import compile_manifest
from rocky_engine.errors import RunRefused
from rocky_engine.features.dbt.handover import check_handover
from rocky_engine.features.dbt.knowledge import Knowledge
from rocky_engine.features.dbt.launching import tool_arguments
from rocky_engine.features.dbt.planning import plan_build, selection_arguments
from rocky_engine.features.dbt.predicting import DryRunSupervisor, never_built
from rocky_engine.features.dbt.stages import MixedDryRun, MixedSupervisor
from rocky_engine.features.dbt.supervising import RunSupervisor
from rocky_engine.loaders.dbt import loader
from rocky_engine.loaders.dbt.cache import DbtCache, Rendered
from rocky_engine.loaders.dbt.internals import Build
from rocky_engine.loaders.dbt.profiles import without_secrets
from rocky_engine.loaders.load import bare_manifest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.placement.destination import DEV
from rocky_engine.run.events import Emit, Event, Notice
from rocky_engine.run.execute.prediction import Prediction
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.idempotency import earlier_run
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.record.recorder import record_repeat
from rocky_engine.run.record.summary import summarize_dry_run, summarize_repeat
from rocky_engine.run.result import RunResult
from rocky_engine.state.baselines import load_histories
from rocky_engine.state.evidence import TableHistory
from rocky_engine.state.store import StoreAbsent, open_store, read_store
from rocky_engine.state.transfer import in_use
from rocky_engine.stopwatch import Stopwatch
from rocky_engine.wording import TARGET


def run_here(pipeline: Pipeline, options: RunOptions, emit: Emit) -> RunResult:
    """Run the project in the working directory."""
    warnings: list[str] = []

    def noting(event: Event) -> None:
        if isinstance(event, Notice) and event.is_warning:
            warnings.append(event.message)
        emit(event)

    result = _Run(pipeline, options, noting).run()
    if result is None:
        noting(Notice(f"a deferred run never writes production, so this one has the target {DEV}"))
        result = _Run(pipeline, replace(options, target=DEV), noting).run()
    assert result
    return result.model_copy(update={"warnings": tuple(warnings) or None})


class _Run:
    def __init__(self, pipeline: Pipeline, options: RunOptions, emit: Emit) -> None:
        self._pipeline = replace(pipeline, tool_arguments=tool_arguments(options))
        self._options, self._emit = options, emit
        self._cache: DbtCache = loader.cache_of(self._pipeline)
        self._watch = Stopwatch()

    def run(self) -> RunResult | None:
        """Return the result, or None if it must be run again for the target `dev`."""
        options = self._options
        arguments = [
            *selection_arguments(options),
            *(["--full-refresh"] if options.full_refresh else []),
            *(["--threads", str(options.parallel)] if options.parallel else []),
            # Its log would say that it has built each node.
            *(["--log-level", "warn", "--no-write-json"] if options.dry_run else []),
        ]
        return loader.start(self._pipeline, arguments, self._with_parse)

    def _with_parse(self, build: Build) -> RunResult | None:
        pipeline = replace(self._pipeline, parsed=build.project)
        self._cache.keep_parse(build.project)
        manifest = loader.with_nodes(pipeline, bare_manifest(pipeline), {})
        unused = (*pipeline.project.unused_settings(pipeline.name), *manifest.unused)
        manifest = replace(manifest, unused=unused)
        targets = manifest.targets
        if self._options.defers and targets and targets.current == targets.production:
            can_move = DEV in build.project.profile.targets and targets.current != DEV
            if can_move and not self._options.target:
                return None
            raise RunRefused(
                f"a deferred run never writes production, which the target {targets.current} is",
                hint="pass " + TARGET + " with another output of the dbt profile",
            )
        manifest = replace(manifest, no_models=None) if manifest.models else manifest
        variables = self._options.variables
        graph = compile_manifest(manifest, variables, refuse_unused=False, write_cache=False)
        plan, chosen = plan_build(build, graph, self._options)
        for warning in plan.warnings:
            self._emit(Notice(warning))
        if repeat := self._repeat(plan, holding_lock=False):
            return repeat
        adapter = graph.manifest.adapter
        files = [database.path for database in plan.databases if database.path]
        with locked(files, adapter.timeout, self._say, threading.Event()):
            adapter.wait_for_others(plan.databases, self._say)
            if plan.options.dry_run:
                return self._dry_run(build, plan)
            if repeat := self._repeat(plan, holding_lock=True):
                return repeat
            with (
                open_store(plan.options.state_path) as store,
                in_use(store),
                self._connected(build, plan) as (learn, rendered),
            ):
                supervisor = (
                    MixedSupervisor(build, plan, chosen, learn, store, self._emit)
                    if build.project.rocky_models
                    else RunSupervisor(build, chosen, learn, store, self._emit)
                )
                interrupted = not build.run(supervisor)
                rendered |= supervisor.rendered
                return supervisor.finish(interrupted=interrupted)

    def _dry_run(self, build: Build, plan: Plan) -> RunResult:
        database = plan.graph.manifest.adapter.database
        predictions = dict.fromkeys(plan.selected, Prediction(never_built()))
        if database is None or database.exists():  # or dbt would create it
            with self._connected(build, plan) as (learn, rendered):
                supervisor = (
                    MixedDryRun(build, plan, learn, self._emit)
                    if build.project.rocky_models
                    else DryRunSupervisor(build, learn)
                )
                if not build.run(supervisor, writes=False):
                    raise RunRefused("the dry run was interrupted")
                predictions |= supervisor.predictions
                rendered |= supervisor.rendered
        return summarize_dry_run(plan, predictions, self._watch.ms)

    @contextmanager
    def _connected(
        self, build: Build, plan: Plan
    ) -> Iterator[tuple[Callable[[], Knowledge], dict[str, str]]]:
        """Yield what reads the catalog, and a place for the rendered SQL that is to be kept."""
        manifest, histories = plan.graph.manifest, dict[str, TableHistory]()
        with suppress(StoreAbsent), read_store(plan.options.state_path) as store:
            histories = load_histories(store)
        analyses = Analyses(replace(manifest, name=f"{manifest.name} as rendered"))
        rendered: dict[str, str] = {}
        with build.connected() as cursor:
            connect = partial(manifest.adapter.borrow, cursor, plan.databases)
            connect()  # production's file must be attached before a hook or a node names it

            def learn() -> Knowledge:
                knowledge = Knowledge(plan, connect, histories, analyses)
                check_handover(knowledge.first)
                return knowledge

            yield learn, rendered
        if rendered:
            self._keep(build, analyses, rendered)

    def _keep(self, build: Build, analyses: Analyses, rendered: Mapping[str, str]) -> None:
        project, target = build.project, build.project.profile.target
        definitions = {node.id: node.definition for node in project.nodes}
        definitions |= {test.id: "" for test in project.tests}
        known = self._cache.rendered(target)
        now = {key: sql for key, sql in known.items() if key in definitions} | {
            key: Rendered(definition=definitions[key], sql=without_secrets(sql, build.secrets))
            for key, sql in rendered.items()
        }
        if now != known:
            self._cache.keep_rendered(target, now)
        analyses.save(
            also=(one.sql for one in now.values()),
            unless=lambda sql: any(secret in sql for secret in build.secrets),
        )

    def _repeat(self, plan: Plan, *, holding_lock: bool) -> RunResult | None:
        if earlier := earlier_run(plan, holding_lock=holding_lock):
            status, earlier_id = earlier
            run_id = record_repeat(plan, status)
            return summarize_repeat(plan, status, run_id, earlier_id, self._watch.ms)
        return None

    def _say(self, message: str) -> None:
        self._emit(Notice(message, is_warning=False))
