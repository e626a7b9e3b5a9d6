"""`rocky history`: the runs in a state store, and the executions of one model or recipe."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from statistics import fmean, pstdev
from typing import Literal, Self

from rocky_engine.documents import Document, Value
from rocky_engine.errors import ProjectError, RockyError, did_you_mean
from rocky_engine.features.reports.recorded_run import (
    RecipeIdentity,
    RecordedRun,
    ReportedExecution,
    SkippedModel,
    read_run,
    reading_run,
)
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import (
    Audit,
    BudgetBreach,
    Execution,
    ModelStatus,
    Reason,
    RunRecord,
    RunScope,
    RunStatus,
    Trigger,
)
from rocky_engine.state.statements import storable
from rocky_engine.state.store import Store, StoreAbsent, read_store

_RUNS_SHOWN = 50

DEFAULT_WINDOW = 20

# Health falls in a straight line between these two z-scores.
_HEALTHY_Z = 2
_UNHEALTHY_Z = 6

_EXECUTIONS_SHOWN = 50
_EXECUTED = (ModelStatus.SUCCESS, ModelStatus.FAILED)

_RECENT_IN_DIGEST = 8
# A build for one of these reasons found its table as the recorded build before it had left it.
_ORDINARY = (Reason.INPUT_CHANGED, Reason.NEVER_BUILT)


class ExecutedModel(ReportedExecution):
    recipe_identity: RecipeIdentity
    # Only for a build that left the other slices alone.
    slices: str | None = None  # such as "2 of 365 days"
    saved_ms: int | None = None

    @classmethod
    def of(cls, execution: Execution, **more: object) -> Self:
        saved_ms = execution.saved_ms or None
        return super().of(execution, slices=execution.slices, saved_ms=saved_ms, **more)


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
    """Return the newest runs. With `trigger`, only those that it started and that have ended."""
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
    """Return one run, in the same shape as the list."""
    with reading_run(state_path, run_id) as (_, recorded):
        return HistoryReport(count=1, runs=(_run(recorded, audit),))


def _unrecorded(ledger: Ledger, run: RunRecord) -> UnrecordedRun:
    counted = run.request if run.request and run.request.reports_table_count else None
    return UnrecordedRun(
        run_id=run.run_id,
        started_at=run.started_at,
        pipeline=run.pipeline,
        evidence="checkpoint" if counted else "run_started",
        # A request leaves out an empty selection.
        total_tables=len(counted.options.get("models", ())) if counted else None,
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
        models=tuple(map(ExecutedModel.of, executed)),
        skipped_models=recorded.skipped(),
        budget_breaches=run.budget_breaches or None,
        **(run.model_dump(include=set(Audit.model_fields)) if audit else {}),
    )


class Spread(Value):
    mean: float
    std_dev: float
    latest_z_score: float | None = None


class RollingStats(Value):
    window: int
    samples: int
    health_score: float
    duration_ms: Spread
    rows_affected: Spread


def rolling_stats(successes: Sequence[Execution], window: int) -> RollingStats:
    """Return how far the latest build lies from the others. `successes` are newest first.

    A sliced build is compared with sliced ones, and a whole one with whole ones.
    """
    successes = [build for build in successes if bool(build.slices) == bool(successes[0].slices)]
    durations = _spread([execution.duration_ms for execution in successes])
    rows = _spread([build.rows_affected for build in successes if build.rows_affected is not None])
    worst = max(abs(spread.latest_z_score or 0) for spread in (durations, rows))
    penalty = (worst - _HEALTHY_Z) / (_UNHEALTHY_Z - _HEALTHY_Z)
    return RollingStats(
        window=window,
        samples=len(successes),
        health_score=1 - min(max(penalty, 0), 1),
        duration_ms=durations,
        rows_affected=rows,
    )


def _spread(values: list[int]) -> Spread:
    if not values:
        return Spread(mean=0, std_dev=0)
    mean, deviation = fmean(values), pstdev(values)
    z_score = (values[0] - mean) / deviation if deviation else None
    return Spread(mean=mean, std_dev=deviation, latest_z_score=z_score)


class PastExecution(ExecutedModel):
    run_id: str
    started_at: datetime
    sql_hash: str


class ExecutionsReport(Document):
    command: str = "history"
    count: int = 0
    executions: tuple[PastExecution, ...] = ()
    message: str | None = None


class ModelHistoryReport(ExecutionsReport):
    model: str
    rolling_stats: RollingStats | None = None


class RecipeHistoryReport(ExecutionsReport):
    recipe_hash: str


def model_history_report(
    state_path: StoreAddress,
    model: str,
    *,
    since: datetime | None = None,
    window: int | None = None,
    declared: Callable[[], list[str]] | None = None,
) -> ModelHistoryReport:
    """Return a model's newest executions. `window` adds statistics, which ignore `since`.

    `declared` names the project's models, to tell one that has not run yet from a typo.
    """
    model = storable(model)
    try:
        with read_store(state_path) as store:
            ledger = Ledger(store)
            entries = ledger.model_entries(model, _EXECUTED, _EXECUTIONS_SHOWN, since)
            if not entries and not ledger.has_model(model):
                with suppress(ProjectError):  # a store can be read without its project
                    if declared and fold(model) in map(fold, declared()):
                        return ModelHistoryReport(model=model, message=f"{model} has not run yet")
                raise _unknown(ledger, model)
            stats = None
            if window is not None:
                successes = ledger.model_entries(model, [ModelStatus.SUCCESS], window)
                stats = rolling_stats([entry.execution for entry in successes], window)
    except StoreAbsent as absent:
        return ModelHistoryReport(model=model, message=absent.message)
    return ModelHistoryReport(
        model=model, count=len(entries), executions=tuple(map(_past, entries)), rolling_stats=stats
    )


def recipe_history_report(
    state_path: StoreAddress, recipe_hash: str, *, since: datetime | None = None
) -> RecipeHistoryReport:
    """Return every execution of one compiled model."""
    recipe_hash = storable(recipe_hash)
    try:
        with read_store(state_path) as store:
            entries = Ledger(store).recipe_entries(recipe_hash, since)
    except StoreAbsent as absent:
        return RecipeHistoryReport(recipe_hash=recipe_hash, message=absent.message)
    return RecipeHistoryReport(
        recipe_hash=recipe_hash, count=len(entries), executions=tuple(map(_past, entries))
    )


def _unknown(ledger: Ledger, model: str) -> RockyError:
    newest = ledger.newest_attempt()
    executions = ledger.executions_of(newest.run_id) if newest else ()
    names = [execution.model_name for execution in executions]
    return RockyError(
        f"no run has recorded a model named '{model}'",
        hint=did_you_mean(model, names, "check the name, or build it with `rocky run`"),
    )


def _past(entry: LedgerEntry) -> PastExecution:
    return PastExecution.of(entry.execution, run_id=entry.run.run_id)


@dataclass(frozen=True)
class ModelDigest:
    """One execution with the model's recent history, for Dagster's metadata."""

    run: RunRecord
    execution: Execution
    health_score: float | None = None
    recent: tuple[LedgerEntry, ...] = ()  # newest first, starting with this execution
    # For a skipped partition, the build that last wrote it, or that may have.
    partition_builds: Mapping[str, Execution] = field(default_factory=dict)

    def version_of(self, partition: str | None) -> str | None:
        return self.partition_builds.get(partition or "", self.execution).data_version

    @cached_property
    def partition_rows(self) -> dict[str, int]:
        """The rows of each partition that was written or skipped, where they are on record."""
        builds = {id(build): build for build in self.partition_builds.values()}
        counts = {place: build.partition_rows for place, build in builds.items()}
        skipped = ((key, counts[id(build)]) for key, build in self.partition_builds.items())
        return {key: of[key] for key, of in skipped if key in of} | self.execution.partition_rows


def digest_of(store: Store, run: RunRecord, execution: Execution) -> ModelDigest:
    """Return the digest as of the execution's end. The execution need not be in the store yet."""
    ledger, name, own = Ledger(store), execution.model_name, LedgerEntry(run, execution)
    past = ledger.model_entries(
        name, list(ModelStatus), DEFAULT_WINDOW, before=execution.started_at
    )
    entries = [own, *past]
    builds = [entry for entry in entries if entry.execution.status is ModelStatus.SUCCESS]
    if len(builds) < DEFAULT_WINDOW <= len(past):
        oldest, missing = past[-1].execution.started_at, DEFAULT_WINDOW - len(builds)
        builds += ledger.model_entries(name, [ModelStatus.SUCCESS], missing, before=oldest)
    stats = rolling_stats([entry.execution for entry in builds[:DEFAULT_WINDOW]], DEFAULT_WINDOW)
    health, recent = stats.health_score if builds else None, (*entries[:_RECENT_IN_DIGEST],)
    return ModelDigest(run, execution, health, recent, _partition_builds(ledger, execution))


def _partition_builds(ledger: Ledger, execution: Execution) -> dict[str, Execution]:
    """Look back until each skipped partition is found, or the ledger may have missed a write."""
    wanted = {*execution.skipped_partitions}.difference(execution.written_partitions)
    builds: dict[str, Execution] = {}
    before = execution.started_at
    while wanted and (
        page := ledger.model_entries(
            execution.model_name, [ModelStatus.SUCCESS], _EXECUTIONS_SHOWN, before=before
        )
    ):
        for build in (entry.execution for entry in page):
            if (build.warehouse, build.table) == (execution.warehouse, execution.table):
                follows_on = all(cause.reason in _ORDINARY for cause in build.causes)
                found = wanted.intersection(build.written_partitions) if follows_on else {*wanted}
                builds |= dict.fromkeys(found, build)
                wanted -= found
        before = min(entry.execution.started_at for entry in page)
    return builds
