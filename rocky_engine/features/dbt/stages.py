"""Builds a dbt pipeline's Rocky models, in stages between those of dbt's nodes.

All of it is one command of dbt, on dbt's connection, and one run in the ledger. So dbt's hooks run
once, and a Rocky model sees what the profile attaches.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from threading import Event

from rocky_engine.adapters.interruption import STOP_SIGNALS, cancelling_on
from rocky_engine.errors import FailureKind, ProjectError, RockyError, StateError, WarehouseError
from rocky_engine.features.dbt.judging import with_view_settings
from rocky_engine.features.dbt.knowledge import DbtContext, Knowledge
from rocky_engine.features.dbt.predicting import DryRunSupervisor, never_built
from rocky_engine.features.dbt.supervising import RunSupervisor
from rocky_engine.gate.inputs import Inputs
from rocky_engine.gate.observer import Observer
from rocky_engine.gate.verdict import Verdict
from rocky_engine.governance.needs import Governed
from rocky_engine.loaders.dbt.internals import Build, externals
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import build_order, reachable
from rocky_engine.run import runner
from rocky_engine.run.events import Emit
from rocky_engine.run.execute.executor import ExecutedSteps, execute
from rocky_engine.run.execute.prediction import Prediction, effect_of_build, predict
from rocky_engine.run.execute.step import Outcome
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.record.execution import identify
from rocky_engine.run.record.summary import with_governance
from rocky_engine.run.result import AssetKey, ModelChecks, RunResult
from rocky_engine.state.records import Cause, Decision, Execution, ModelStatus, Reason
from rocky_engine.state.store import Store


def stages_of(build: Build, plan: Plan) -> list[list[str]]:
    """Return the selected ids in turns, each as early as it can run. dbt has the first turn."""
    waits, ids, graph = externals.waits(build), build.project.ids, plan.graph
    ours = {model.id: model.name for model in build.project.rocky_models if model.id in waits}
    compared = [
        (key, other)
        for key, name in ours.items()
        for other in graph.models[name].compared_with
        if ids[other] in waits
    ]
    for key, other in compared:
        if key not in reachable([ids[other]], waits):
            waits[key].add(ids[other])
    turn: dict[str, int] = {}
    for key in build_order(waits):
        earliest = max((turn[parent] for parent in waits[key]), default=0)
        turn[key] = earliest + (earliest % 2 != (key in ours))
    for key, other in compared:
        if turn[ids[other]] > turn[key]:
            raise ProjectError(
                f"one of its checks reads {other}, which is built only after dbt has read it",
                hint="make that check a dbt test",
                file=graph.models[ours[key]].spec.file,
                model=ours[key],
            )
    return [[*keys] for _, keys in groupby(sorted(turn, key=turn.__getitem__), turn.__getitem__)]


@dataclass(frozen=True, kw_only=True)
class _Stage(RunContext):
    """Some of the run's Rocky models. It shares what dbt's nodes have scanned, and the reverse."""

    whole: DbtContext

    @classmethod
    def of(cls, whole: DbtContext, names: Collection[str]) -> "_Stage":
        plan = whole.plan
        others = plan.options.built_elsewhere | {*plan.selected} - {*names}
        plan = replace(
            plan,
            selected=tuple(name for name in plan.selected if name in names),
            options=replace(plan.options, built_elsewhere=others),
        )
        catalog = whole.warehouse.catalog(plan.writes)
        stage = cls(plan, whole.warehouse, catalog, whole.histories, whole=whole)
        stage.foreseen.update(whole.foreseen)
        return stage

    @cached_property
    def inputs(self) -> dict[str, Inputs]:
        found = {name: self.resolver.inputs(name) for name in self.plan.selected}
        for inputs in found.values():
            inputs.obstacles = [*with_view_settings(self.whole, inputs)]
        return found

    @cached_property
    def observer(self) -> Observer:
        if not self.privacy:
            return self.whole.observer
        self.fingerprints.abandon()  # its hashes are salted, so it observes for itself
        return super().observer


class MixedSupervisor(RunSupervisor):
    def __init__(
        self,
        build: Build,
        plan: Plan,
        chosen: Collection[str],
        learn: Callable[[], Knowledge],
        store: Store,
        emit: Emit,
    ) -> None:
        def learn_without_partitions() -> Knowledge:
            knowledge = learn()
            # Only a stage can choose them, once its models' parents are built.
            vars(knowledge.first)["partitions"] = {}
            return knowledge

        super().__init__(build, chosen, learn_without_partitions, store, emit)
        self._cancel = Event()
        self._governed: Governed | None = None
        self._ungoverned: list[tuple[AssetKey, str]] = []
        externals.run_in_stages(build, stages_of(build, plan), self._run_ours)

    def _run_ours(self, names: list[str]) -> list[str]:
        self._record([*self._waiting])
        with cancelling_on(STOP_SIGNALS, self._cancel):
            held = self._run_stage(names)
        if self._cancel.is_set():
            raise KeyboardInterrupt
        return held

    def _run_stage(self, names: list[str]) -> list[str]:
        """A model that is refused fails, and the stage goes on without it and its readers."""
        run: RunContext = _Stage.of(self._knowledge.now, names)
        try:
            run, enforcement = runner.prepare(run, self._emit, self._cancel)
        except RockyError as error:
            if self._cancel.is_set():
                return names
            if isinstance(error, StateError):
                raise
            refused = [error.model] if error.model in names else names
            self._add(run, [_refused(run, name, error) for name in refused])
            held = reachable(refused, run.plan.graph.children)
            rest = [name for name in names if name not in held]
            return [*refused, *(self._run_stage(rest) if rest else ())]
        runner.before_builds(run, self._store, enforcement)
        self._knowledge.first.partitions.update(run.partitions)
        done = execute(
            run, self._store, lambda outcomes: self._add(run, outcomes), self._emit, self._cancel
        )
        if enforcement:
            with run.warehouse.session() as session:
                governed, failures = enforcement.after_builds(session, done.finished)
            self._governed = Governed.joined([self._governed, governed])
            self._ungoverned += failures
        self._tell_dbt(run, done, is_plain=not (enforcement or run.privacy))
        for name, results in {**done.failing_upstreams, **done.late_checks}.items():
            self._checks[name] += results
        return [
            name
            for name in names
            if name not in done.outcomes
            or done.outcomes[name].holds_back_children
            or any(check.blocks for check in done.late_checks.get(name, ()))
        ]

    def _add(self, run: RunContext, outcomes: list[Outcome]) -> None:
        self._outcomes |= {outcome.execution.model_name: outcome for outcome in outcomes}
        self._recorder.add(outcomes, run)

    def _tell_dbt(self, run: RunContext, done: ExecutedSteps, *, is_plain: bool) -> None:
        """Bring what is known of the warehouse up to date, for the nodes that follow."""
        plan, now = run.plan, self._knowledge.now
        has_failed = any(outcome.failure for outcome in done.outcomes.values())
        has_moved = any(write.former for write in run.writes.values())
        if has_failed or has_moved or plan.destination.folders or not is_plain:
            self._knowledge.forget()
            return
        relations = now.warehouse.catalog(plan.writes).relations
        now.relations.update({t: relations[t] for t in plan.writes if t in relations})

    def _with_hints(self, result: RunResult) -> RunResult:
        """The checks of Rocky's models keep their own hint."""
        models = self._knowledge.first.plan.graph.models

        def is_ours(checked: ModelChecks) -> bool:
            names = (
                {c.name for c in models[checked.model].checks} if checked.model in models else ()
            )
            return any(check.blocks and check.name in names for check in checked.checks)

        pairs = zip(result.check_results, super()._with_hints(result).check_results, strict=True)
        checks = tuple(ours if is_ours(ours) else dbts for ours, dbts in pairs)
        return with_governance(
            result.model_copy(update={"check_results": checks}), self._governed, self._ungoverned
        )


def _refused(run: RunContext, name: str, error: RockyError) -> Outcome:
    plan, now = run.plan, datetime.now(UTC)
    model, table = plan.graph.models[name], plan.destination.tables[name]
    identity = identify(plan, name, run.warehouse.dialect)
    execution = Execution(
        model_name=name,
        status=ModelStatus.FAILED,
        decision=Decision.BUILD,
        causes=(Cause(reason=Reason.NOT_ELIGIBLE, message="its build was refused"),),
        error=str(error),
        started_at=now,
        finished_at=now,
        duration_ms=0,
        probe_ms=0,
        warehouse=run.warehouse.identity(table.catalog),
        table_catalog=table.catalog,
        table_schema=table.schema,
        table_name=table.table,
        strategy=model.spec.strategy.type,
        definition_key=model.definition_key,
        logic_key=model.logic_key(table, run.warehouse.dialect),
        sql_hash=identity.sql_hash,
        recipe_hash=identity.recipe_hash,
        env_hash=identity.env_hash,
    )
    kind = error.kind if isinstance(error, WarehouseError) else FailureKind.UNKNOWN
    return Outcome(execution, identity.recipe, failure=kind)


class MixedDryRun(DryRunSupervisor):
    def __init__(
        self, build: Build, plan: Plan, learn: Callable[[], Knowledge], emit: Emit
    ) -> None:
        super().__init__(build, learn)
        self._emit = emit
        externals.run_in_stages(build, stages_of(build, plan), self._predict_ours)

    def _predict_ours(self, names: list[str]) -> list[str]:
        found = self._over_missing_tables(names)
        if rest := [name for name in names if name not in found]:
            run, _ = runner.prepare(_Stage.of(self._run, rest), self._emit, cancel := Event())
            found = {**found, **run.interruptibly(lambda s: predict(run, s, self._unbuilt), cancel)}
        self.predictions |= found
        for name in (name for name in names if found[name].verdict.decision is not Decision.SKIP):
            table = self._run.plan.destination.tables[name]
            self._unbuilt[table] = effect_of_build(name, Evidence.CONTENT)
        return []

    def _over_missing_tables(self, names: list[str]) -> Mapping[str, Prediction]:
        """Return the models that cannot be judged until an earlier stage has made a parent."""
        plan, relations = self._run.plan, self._run.relations
        tables, found = plan.destination.tables, dict[str, Prediction]()
        absent = {name for name in {*plan.selected} - {*names} if tables[name] not in relations}
        for name in (name for name in plan.selected if name in names):
            parents = plan.graph.stored_parents(name)
            if parent := next((p for p in parents if p in absent or p in found), None):
                verdict = Verdict(Decision.BUILD, (effect_of_build(parent, Evidence.WATERMARK),))
                found[name] = Prediction(verdict if tables[name] in relations else never_built())
        return found
