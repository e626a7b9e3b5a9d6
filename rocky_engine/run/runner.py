"""The run use case."""

import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from queue import SimpleQueue

from rocky_engine.errors import WarehouseError
from rocky_engine.project.project import Pipeline
from rocky_engine.run import preflight
from rocky_engine.run.audit import start_record
from rocky_engine.run.dry_run import predict
from rocky_engine.run.events import Emit, Event, ModelFinished, Notice, RunFinished, RunStarted
from rocky_engine.run.judge import Judge
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan import make_plan
from rocky_engine.run.result import RunResult
from rocky_engine.run.scheduler import Scheduler
from rocky_engine.run.step import Outcome, Step, StepContext
from rocky_engine.run.summary import summarize, summarize_dry_run
from rocky_engine.run.survey import Survey, take_survey
from rocky_engine.sql.names import quote
from rocky_engine.state.evidence import TableHistory
from rocky_engine.state.journal import Journal
from rocky_engine.state.store import Store, open_store
from rocky_engine.warehouse.duckdb.adapter import open_warehouse
from rocky_engine.warehouse.duckdb.connection import read_only


def run(
    pipeline: Pipeline,
    options: RunOptions,
    emit: Emit = lambda event: None,
    cancel: threading.Event | None = None,
) -> RunResult:
    """Run a pipeline's models. `emit` is called from several threads.

    A model that fails is in the result. A `RockyError` means that the run did not start, or that
    the state store gave way under it.
    """
    return _Run(emit, cancel or threading.Event()).run(pipeline, options)


def stream(
    pipeline: Pipeline, options: RunOptions, cancel: threading.Event | None = None
) -> Generator[Event, None, None]:
    """The events of a run, ending with `RunFinished`. Closing the iterator cancels the run.

    The run has its own thread, so a slow consumer does not hold up the builds.
    """
    cancel = cancel or threading.Event()
    queue: SimpleQueue[Event | BaseException] = SimpleQueue()

    def work() -> None:
        try:
            queue.put(RunFinished(run(pipeline, options, queue.put, cancel)))
        except BaseException as error:
            queue.put(error)

    thread = threading.Thread(target=work, name="rocky-run")
    thread.start()
    item = None
    try:
        while not isinstance(item, RunFinished):
            item = queue.get()
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        if not isinstance(item, RunFinished | BaseException):
            cancel.set()
        thread.join()


class _Run:
    def __init__(self, emit: Emit, cancel: threading.Event) -> None:
        self._deliver = emit
        self._cancel = cancel
        self._warnings: list[str] = []
        self._started = time.perf_counter()

    def run(self, pipeline: Pipeline, options: RunOptions) -> RunResult:
        plan = make_plan(pipeline, options)
        for warning in (*plan.graph.warnings, *plan.deferral.warnings):
            self._emit(Notice(str(warning)))

        def on_wait(message: str) -> None:
            self._emit(Notice(message, is_warning=False))

        databases = read_only(plan.databases) if options.dry_run else plan.databases
        with open_warehouse(pipeline, databases, on_wait, self._cancel) as warehouse:
            survey = take_survey(plan, warehouse)
            with warehouse.session() as session:
                for warning in preflight.check(survey, session):
                    self._emit(Notice(warning))
                if options.dry_run:
                    verdicts = predict(survey, session)
                    return summarize_dry_run(plan, verdicts, self._elapsed_ms(), self._warnings)
            with open_store(options.state_path) as store:
                return self._execute(survey, store)

    def _execute(self, survey: Survey, store: Store) -> RunResult:
        plan, warehouse = survey.plan, survey.warehouse
        journal = Journal(store, start_record(plan))
        self._emit(RunStarted(journal.run_id, plan.selected, store.path))
        schemas = preflight.missing_schemas(survey)
        with warehouse.session() as session:
            # Before the workers start: two of them creating one schema would conflict.
            for table in schemas.values():
                session.execute(f"CREATE SCHEMA {quote(table.catalog, table.schema)}")

        context = StepContext(survey, Judge(survey), store.store_id(), self._emit)
        outcomes = self._schedule(context, journal)
        if plan.keeps_baselines and not self._cancel.is_set():
            _keep_new_fingerprints(context, outcomes, journal)
        result = summarize(
            plan,
            outcomes,
            run_id=journal.run_id,
            duration_ms=self._elapsed_ms(),
            interrupted=self._cancel.is_set(),
            schemas_created=len(schemas),
            warnings=self._warnings,
        )
        journal.finish(result.status)
        return result

    def _schedule(self, context: StepContext, journal: Journal) -> dict[str, Outcome]:
        survey, plan = context.survey, context.survey.plan

        def work(name: str) -> Outcome:
            with survey.warehouse.session() as session:
                return Step(context, session, name).run()

        scheduler = Scheduler(
            survey.waits_for,
            work,
            plan.parallel,
            plan.stops_at_first_failure,
            self._cancel,
            survey.warehouse.interrupt,
        )
        outcomes: dict[str, Outcome] = {}
        with closing(scheduler.run()) as batches:
            for batch in batches:
                for outcome in batch:
                    outcomes[outcome.execution.model_name] = outcome
                    journal.add(outcome.execution, outcome.recipe)
                    if outcome.history and plan.keeps_baselines:
                        journal.remember(survey.table_key(outcome.execution.table), outcome.history)
                    if outcome.failure:
                        journal.flush()
                    self._emit(ModelFinished(outcome.execution))
                journal.flush_if_due()
        return outcomes

    def _emit(self, event: Event) -> None:
        if isinstance(event, Notice) and event.is_warning:
            self._warnings.append(event.message)
        self._deliver(event)

    def _elapsed_ms(self) -> int:
        return round((time.perf_counter() - self._started) * 1000)


def _keep_new_fingerprints(
    context: StepContext, outcomes: dict[str, Outcome], journal: Journal
) -> None:
    """Add to each baseline the fingerprints that readers had to scan its table for."""
    survey = context.survey
    written = {each.execution.table: each.history for each in outcomes.values() if each.history}
    with survey.warehouse.session() as session, suppress(WarehouseError):
        for table in context.judge.observer.observed_tables():
            history: TableHistory = written.get(table.name) or survey.history(table.name)
            baseline = history.baseline
            if baseline is None or table.fingerprints.keys() <= baseline.fingerprints.keys():
                continue
            if table.is_build(session, baseline):
                known = baseline.fingerprints | table.fingerprints
                updated = baseline.model_copy(update={"fingerprints": known})
                journal.remember(
                    survey.table_key(table.name), history.model_copy(update={"baseline": updated})
                )
