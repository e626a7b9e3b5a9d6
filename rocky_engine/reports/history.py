"""`rocky history`: the runs that a state store holds."""

from datetime import datetime, timedelta
from pathlib import Path

from rocky_engine.documents import Document, Value
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import (
    Execution,
    ModelStatus,
    RunRecord,
    RunScope,
    RunStatus,
    Trigger,
)
from rocky_engine.state.store import StoreAbsent, read_store

_RUNS_SHOWN = 50


class RecipeIdentity(Value):
    recipe_hash: str
    env_hash: str
    input_hash: str | None
    input_proof_class: str | None
    hash_scheme: str


class ExecutedModel(Value):
    model_name: str
    duration_ms: int
    status: ModelStatus
    rows_affected: int | None
    recipe_identity: RecipeIdentity


class SkippedModel(Value):
    model_name: str
    reason: str
    saved_ms: int
    saved_usd: float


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


class UnrecordedRun(Value):
    run_id: str
    started_at: datetime
    pipeline: str
    evidence: str = "run_started"
    superseded: bool


class HistoryReport(Document):
    command: str = "history"
    count: int
    runs: tuple[Run, ...]
    unrecorded_runs: tuple[UnrecordedRun, ...] | None = None
    message: str | None = None


def history_report(state_path: Path) -> HistoryReport:
    try:
        with read_store(state_path) as store:
            ledger = Ledger(store)
            finished = ledger.finished_runs(_RUNS_SHOWN)
            runs = tuple(_run(run, ledger.executions_of(run.run_id)) for run in finished)
            unrecorded = tuple(
                _unrecorded(run, runs) for run in ledger.unfinished_runs(_RUNS_SHOWN)
            )
    except StoreAbsent as absent:
        return HistoryReport(count=0, runs=(), message=absent.message)
    return HistoryReport(count=len(runs), runs=runs, unrecorded_runs=unrecorded or None)


def _run(run: RunRecord, executions: list[Execution]) -> Run:
    assert run.status and run.finished_at
    executed = [each for each in executions if each.status is not ModelStatus.SKIPPED]
    skipped = [each for each in executions if each.status is ModelStatus.SKIPPED]
    return Run(
        run_id=run.run_id,
        started_at=run.started_at,
        duration_ms=max(0, (run.finished_at - run.started_at) // timedelta(milliseconds=1)),
        status=run.status,
        trigger=run.trigger,
        pipeline=run.pipeline,
        # Clients know no scope for a development target. To them it is a run that is not
        # production's, and `target` tells it from a shadow run.
        run_scope=RunScope.SHADOW if run.scope is RunScope.TARGET else run.scope,
        target=run.target,
        rocky_branch=run.branch,
        submission_id=run.submission_id,
        dagster_run_id=run.dagster_run_id,
        models_executed=len(executed),
        models=tuple(map(_executed, executed)),
        skipped_models=tuple(SkippedModel.model_validate(s, from_attributes=True) for s in skipped)
        or None,
    )


def _executed(execution: Execution) -> ExecutedModel:
    return ExecutedModel(
        model_name=execution.model_name,
        duration_ms=execution.duration_ms,
        status=execution.status,
        rows_affected=execution.rows_affected,
        recipe_identity=RecipeIdentity.model_validate(execution, from_attributes=True),
    )


def _unrecorded(run: RunRecord, finished: tuple[Run, ...]) -> UnrecordedRun:
    later = (each for each in finished if each.started_at > run.started_at)
    return UnrecordedRun(
        run_id=run.run_id,
        started_at=run.started_at,
        pipeline=run.pipeline,
        superseded=any(e.pipeline == run.pipeline and e.status is RunStatus.SUCCESS for e in later),
    )
