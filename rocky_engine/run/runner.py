"""The run use case."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.interruption import interruptibly
from rocky_engine.checks.evaluation import Results
from rocky_engine.errors import RunRefused
from rocky_engine.governance.tags import Tags
from rocky_engine.model.graph import Graph
from rocky_engine.model.masks import MASKED_ALIAS
from rocky_engine.run.events import (
    BudgetBreached,
    Emit,
    Event,
    ModelFinished,
    Notice,
    RunStarted,
)
from rocky_engine.run.execute.builder import StepContext
from rocky_engine.run.execute.checker import Checker
from rocky_engine.run.execute.dry_run import predict
from rocky_engine.run.execute.gating import Gate
from rocky_engine.run.execute.lookahead import Lookahead
from rocky_engine.run.execute.step import Outcome, Step
from rocky_engine.run.execute.workers import Workers
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan import delta_tables, preflight
from rocky_engine.run.plan.context import RunContext, read_context
from rocky_engine.run.plan.idempotency import earlier_run
from rocky_engine.run.plan.planner import Plan, make_plan
from rocky_engine.run.plan.request import capture, pinned
from rocky_engine.run.plan.writes import moves
from rocky_engine.run.record import upkeep
from rocky_engine.run.record.audit import start_record
from rocky_engine.run.record.budget import breaches
from rocky_engine.run.record.summary import summarize, summarize_dry_run, summarize_repeat
from rocky_engine.run.result import RunResult, describe_failure
from rocky_engine.state.journal import Journal
from rocky_engine.state.leases import open_to_write
from rocky_engine.state.store import Store, open_store
from rocky_engine.state.transfer import in_use
from rocky_engine.stopwatch import Stopwatch

if TYPE_CHECKING:
    from rocky_engine.run.execute.governing import GovernancePass

T = TypeVar("T")


def run(
    graph: Graph,
    options: RunOptions,
    emit: Emit = lambda event: None,
    cancel: threading.Event | None = None,
) -> RunResult:
    """Run a graph that was compiled with the options' variables.

    A model that fails is in the result. A `RockyError` means that the run did not start, or that
    the state store gave way under it. `emit` is called from several threads.
    """
    return _Run(emit, cancel or threading.Event()).run(graph, options)


class _Run:
    def __init__(self, emit: Emit, cancel: threading.Event) -> None:
        self._deliver = emit
        self._cancel = cancel
        self._warnings: list[str] = []
        self._watch = Stopwatch()

    def run(self, graph: Graph, options: RunOptions) -> RunResult:
        plan = make_plan(graph, options)
        for warning in plan.warnings:
            self._emit(Notice(warning))
        if repeat := self._repeat(plan, holding_lock=False):
            return repeat
        outcome: Plan | RunResult = plan
        while isinstance(outcome, Plan):
            outcome = self._open_and_run(outcome)
        return outcome

    def _on_wait(self, message: str) -> None:
        self._emit(Notice(message, is_warning=False))

    def _open_and_run(self, plan: Plan) -> Plan | RunResult:
        """Return a wider plan, unrun, if a view or a macro turns out to read an unselected seed."""
        manifest, options, on_wait = plan.graph.manifest, plan.options, self._on_wait
        if options.dry_run:
            opening = manifest.adapter.open(read_only(plan.databases), on_wait, self._cancel)
        else:
            opening = open_to_write(
                manifest.adapter,
                plan.databases,
                plan.writes,
                options.state_path,
                on_wait,
                self._cancel,
            )
        with opening as warehouse:
            if repeat := self._repeat(plan, holding_lock=True):
                return repeat
            run = read_context(plan, warehouse)
            tables = (table for inputs in run.inputs.values() for table in inputs.tables)
            wider = plan.with_seeds(plan.graph.owners.get(table, "") for table in tables)
            if wider is not plan:
                return wider
            scrubber = None
            if run.privacy:
                from rocky_engine.run.record.scrubbing import scrubber_for

                scrubber = scrubber_for(run, run.privacy)
            run = delta_tables.prepare(scrubber.run() if scrubber else run)
            with warehouse.session() as session:
                for warning in self._preflight(run):
                    self._emit(Notice(warning))
                governance = self._governance(run, session)
            if options.dry_run:
                verdicts = self._stoppable(run, lambda session: predict(run, session))
                if self._cancel.is_set():
                    raise RunRefused("the dry run was interrupted")
                return summarize_dry_run(plan, verdicts, self._watch.ms, self._warnings)
            with open_store(options.state_path) as store, in_use(store):
                if scrubber:
                    scrubber.scrub(store)
                return self._execute(run, store, governance)

    def _preflight(self, run: RunContext) -> list[str]:
        """It may run the models' queries, so Ctrl-C must stop it."""
        try:
            return self._stoppable(run, lambda session: preflight.check(run, session))
        finally:
            if self._cancel.is_set():
                raise RunRefused("the run was interrupted before it wrote anything") from None

    def _governance(self, run: RunContext, session: Session) -> "GovernancePass | None":
        """A project that has nothing to govern, and no view left over, does not load the pass."""
        plan, relations = run.plan, run.catalog.relations.values()
        if not plan.graph.manifest.is_whole:
            return None  # the masked views of the absent models would look left over
        if not (
            plan.options.env
            or run.privacy
            or any(model.spec.is_governed for model in plan.graph.models.values())
            or any(MASKED_ALIAS in each.definition for each in relations if each.definition)
        ):
            return None
        from rocky_engine.run.execute.governing import GovernancePass

        return GovernancePass(run, session, self._emit)

    def _repeat(self, plan: Plan, *, holding_lock: bool) -> RunResult | None:
        earlier = earlier_run(plan, holding_lock=holding_lock)
        if earlier is None:
            return None
        status, earlier_id = earlier
        with open_store(plan.options.state_path) as store:
            record = start_record(plan, None)
            ended = record.model_copy(update={"status": status, "finished_at": record.started_at})
            run_id = Journal(store, ended).run_id
        return summarize_repeat(plan, status, run_id, earlier_id, self._watch.ms)

    def _execute(
        self, run: RunContext, store: Store, governance: "GovernancePass | None"
    ) -> RunResult:
        plan, warehouse = run.plan, run.warehouse
        if governance:
            with warehouse.session() as session:
                governance.before_builds(session)
        # As in the ledger, the run's time starts here: waiting for a lock breaks no budget.
        self._watch = Stopwatch()
        keys = {name: tuple(p.key for p in each) for name, each in run.partitions.items()}
        request = capture(plan.graph.manifest, pinned(plan.options, plan.selected, keys))
        if run.privacy:
            request = request.model_copy(update={"hidden": tuple(sorted(run.privacy.hidden))})
        upkeep.keep_graph(run, store)
        record = start_record(plan, request)
        journal = Journal(store, record)
        record = record.model_copy(update={"run_id": journal.run_id})
        self._emit(RunStarted(record.run_id, plan.selected, store.address, record))
        schemas = preflight.missing_schemas(run)
        with warehouse.session() as session:
            # Before the workers start: two of them creating one schema would conflict.
            for table in schemas.values():
                session.create_schema(table)
            moves.carry_rows(run, session)

        checker = Checker(run)
        failing = self._stoppable(run, checker.failing_upstreams)
        held = {name for name, above in checker.upstreams.items() if failing.keys() & above}
        context = StepContext(
            run,
            Gate(run),
            checker,
            Lookahead(run, checker),
            store.store_id(),
            self._emit,
            self._cancel,
        )
        self._stoppable(run, context.gate.count_targets)
        outcomes = self._take_turns(context, journal, held)
        finished = {name for name, outcome in outcomes.items() if not outcome.failure}
        with warehouse.session() as session:
            for notice in moves.retire_former_tables(run, session, store, finished):
                self._emit(notice)
        late = self._stoppable(run, lambda session: checker.late(session, finished))
        for name, results in late.items():
            self._warn_of_checks(name, results)
        if plan.keeps_baselines and not self._cancel.is_set():
            upkeep.keep_fingerprints(context, outcomes, journal)
        upkeep.keep_watermarks(plan, outcomes, store)
        result = summarize(
            plan,
            outcomes,
            other_checks=late | failing,
            waits_for={n: {*above, *checker.upstreams[n]} for n, above in run.waits_for.items()},
            partitions=run.partitions,
            run_id=journal.run_id,
            duration_ms=self._watch.ms,
            interrupted=self._cancel.is_set(),
            schemas_created=len(schemas),
        )
        if governance:
            with warehouse.session() as session:
                result = governance.after_builds(session, finished, result)
        over = breaches(plan, result.executions, result.duration_ms)
        journal.finish(result.status, over)
        for breach in over:
            self._emit(BudgetBreached(breach))
            if breach.on_breach == "warn":
                self._emit(Notice(str(breach)))
        if warning := upkeep.tidy(context, store):
            self._emit(Notice(warning))
        final = {
            "budget_breaches": tuple(over) or None,
            "warnings": tuple(self._warnings) or None,
        }
        return result.model_copy(update=final)

    def _take_turns(
        self, context: StepContext, journal: Journal, held: set[str]
    ) -> dict[str, Outcome]:
        run, plan = context.run, context.run.plan

        @contextmanager
        def worker() -> Iterator[Callable[[str], Outcome]]:
            with run.warehouse.session() as session:
                yield lambda name: turn(session, name)

        def turn(session: Session, name: str) -> Outcome:
            # A seed has a session of its own, so that a hook's USE or SET reaches no other turn.
            is_seed = plan.graph.models[name].spec.seed
            with run.warehouse.session() if is_seed else nullcontext(session) as own:
                return Step(context, own, name).run()

        baselines = {n: run.history(plan.destination.tables[n]).baseline for n in plan.selected}
        workers = Workers(
            run.waits_for,
            {name: baseline.duration_ms for name, baseline in baselines.items() if baseline},
            held,
            # A hook may write what another seed's hook, or a model, reads.
            first=[name for name in plan.graph.seeds if name in run.waits_for],
            stop_at_first_failure=plan.graph.manifest.stops_at_first_failure,
            cancel=self._cancel,
        )
        outcomes: dict[str, Outcome] = {}
        with closing(workers.run(worker, plan.parallel, run.warehouse.interrupt)) as batches:
            for batch in batches:
                for outcome in batch:
                    outcomes[outcome.execution.model_name] = outcome
                    journal.add(outcome.execution, outcome.recipe, outcome.quality)
                    if outcome.history and plan.keeps_baselines:
                        journal.remember(run.table_key(outcome.execution.table), outcome.history)
                    if outcome.holds_back_children:
                        journal.flush()
                    self._warn_of_checks(outcome.execution.model_name, outcome.execution.checks)
                    name = outcome.execution.model_name
                    tags = run.tags_after.of(name) if run.tags_after else Tags()
                    self._emit(
                        ModelFinished(outcome.execution, outcome.quality, outcome.columns, tags)
                    )
                journal.flush_if_due()
        return outcomes

    def _stoppable(self, run: RunContext, work: Callable[[Session], T]) -> T:
        """Queries outside the workers must stop on Ctrl-C too."""
        with run.warehouse.session() as session:
            return interruptibly(lambda: work(session), run.warehouse.interrupt, self._cancel)

    def _warn_of_checks(self, model: str, results: Results) -> None:
        for result in results:
            if not result.passed and not result.blocks:
                self._emit(Notice(describe_failure(model, result)))

    def _emit(self, event: Event) -> None:
        if isinstance(event, Notice) and event.is_warning:
            self._warnings.append(event.message)
        self._deliver(event)
