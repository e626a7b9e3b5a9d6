"""`rocky history`: the runs that a state store holds."""

from datetime import datetime
from typing import Literal

from rocky_engine.documents import Document, Value
from rocky_engine.features.reports.recorded_run import (
    RecipeIdentity,
    RecordedRun,
    SkippedModel,
    read_run,
    reading_run,
)
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import (
    Audit,
    BudgetBreach,
    Execution,
    ModelStatus,
    RunRecord,
    RunScope,
    RunStatus,
    Trigger,
)
from rocky_engine.state.store import StoreAbsent, read_store

_RUNS_SHOWN = 50


class ExecutedModel(Value):
    model_name: str
    duration_ms: int
    status: ModelStatus
    rows_affected: int | None
    recipe_identity: RecipeIdentity


class Run(Value):
    run_id: str
    started_at: datetime
    duration_ms: int
    status: RunStatus
    trigger: Trigger
    pipeline: str
    run_scope: RunScope
    target: str | None
    rocky_branch: str | None
    submission_id: str | None
    dagster_run_id: str | None
    models_executed: int
    models: tuple[ExecutedModel, ...]
    skipped_models: tuple[SkippedModel, ...] | None
    budget_breaches: tuple[BudgetBreach, ...] | None

    # The audit trail, which is filled in only on request.
    triggering_identity: str | None = None
    session_source: str | None = None
    git_commit: str | None = None
    git_branch: str | None = None
    idempotency_key: str | None = None
    target_catalog: str | None = None
    hostname: str | None = None
    rocky_version: str | None = None


class UnrecordedRun(Value):
    run_id: str
    started_at: datetime
    pipeline: str
    evidence: Literal["run_started", "checkpoint"]
    total_tables: int | None  # only of a replication run
    superseded: bool


class HistoryReport(Document):
    command: str = "history"
    count: int
    runs: tuple[Run, ...]
    unrecorded_runs: tuple[UnrecordedRun, ...] | None = None
    message: str | None = None


def history_report(
    state_path: StoreAddress,
    *,
    since: datetime | None = None,
    audit: bool = False,
    trigger: Trigger | None = None,
) -> HistoryReport:
    """The newest runs. With `trigger`, the newest that it started, and only those that ended."""
    try:
        with read_store(state_path) as store:
            ledger = Ledger(store)
            # In this order, a run that ends between the two reads is not lost.
            unfinished = [] if trigger else ledger.unfinished_runs(_RUNS_SHOWN, since)
            finished = ledger.finished_runs(_RUNS_SHOWN, since, trigger)
            runs = tuple(_run(read_run(ledger, run), audit) for run in finished)
            ended = {run.run_id for run in finished}
            unrecorded = tuple(
                _unrecorded(ledger, run) for run in unfinished if run.run_id not in ended
            )
    except StoreAbsent as absent:
        return HistoryReport(count=0, runs=(), message=absent.message)
    return HistoryReport(count=len(runs), runs=runs, unrecorded_runs=unrecorded or None)


def run_history_report(
    state_path: StoreAddress, run_id: str, *, audit: bool = False
) -> HistoryReport:
    """One run, in the shape of the list."""
    with reading_run(state_path, run_id) as (_, recorded):
        return HistoryReport(count=1, runs=(_run(recorded, audit),))


def _unrecorded(ledger: Ledger, run: RunRecord) -> UnrecordedRun:
    copying = run.request if run.request and run.request.is_replication else None
    return UnrecordedRun(
        run_id=run.run_id,
        started_at=run.started_at,
        pipeline=run.pipeline,
        evidence="checkpoint" if copying else "run_started",
        # A request leaves out an empty selection.
        total_tables=len(copying.options.get("models", ())) if copying else None,
        superseded=ledger.is_superseded(run),
    )


def _run(recorded: RecordedRun, audit: bool) -> Run:
    run, executed = recorded.run, recorded.executed()
    return Run(
        run_id=run.run_id,
        started_at=run.started_at,
        duration_ms=recorded.duration_ms,
        status=recorded.status,
        trigger=run.trigger,
        pipeline=run.pipeline,
        run_scope=recorded.scope_for_clients,
        target=run.target,  # tells a development run from a shadow run
        rocky_branch=run.branch,
        submission_id=run.submission_id,
        dagster_run_id=run.dagster_run_id,
        models_executed=len(executed),
        models=tuple(map(_executed, executed)),
        skipped_models=recorded.skipped(),
        budget_breaches=run.budget_breaches or None,
        **(run.model_dump(include=set(Audit.model_fields)) if audit else {}),
    )


def _executed(execution: Execution) -> ExecutedModel:
    return ExecutedModel(
        model_name=execution.model_name,
        duration_ms=execution.duration_ms,
        status=execution.status,
        rows_affected=execution.rows_affected,
        recipe_identity=RecipeIdentity.of(execution),
    )
