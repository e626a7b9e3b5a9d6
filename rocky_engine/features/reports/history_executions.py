"""`rocky history --model` and `--recipe`: executions, across runs."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from rocky_engine.documents import Document, Value
from rocky_engine.errors import ProjectError, RockyError, did_you_mean
from rocky_engine.features.reports.history_stats import RollingStats, rolling_stats
from rocky_engine.features.reports.recorded_run import RecipeIdentity
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import ModelStatus
from rocky_engine.state.statements import storable
from rocky_engine.state.store import StoreAbsent, read_store

if TYPE_CHECKING:
    from rocky_engine.loaders.project import Project

_EXECUTIONS_SHOWN = 50
_EXECUTED = (ModelStatus.SUCCESS, ModelStatus.FAILED)


class PastExecution(Value):
    run_id: str
    model_name: str
    started_at: datetime
    duration_ms: int
    status: ModelStatus
    sql_hash: str
    rows_affected: int | None
    recipe_identity: RecipeIdentity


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
    project: Callable[[], "Project"] | None = None,
) -> ModelHistoryReport:
    """A model's newest executions. A `window` adds statistics, which `since` does not narrow.

    `project` is called only if the store has never heard of the model.
    """
    model = storable(model)
    try:
        with read_store(state_path) as store:
            ledger = Ledger(store)
            entries = ledger.model_entries(model, _EXECUTED, _EXECUTIONS_SHOWN, since)
            if not entries and not ledger.model_entries(model, list(ModelStatus), 1):
                if project and _is_declared(project, model):
                    return ModelHistoryReport(model=model, message=f"{model} has not run yet")
                raise _unknown(ledger, model)
            stats = None
            if window is not None:
                successes = ledger.model_entries(model, [ModelStatus.SUCCESS], window)
                stats = rolling_stats([each.execution for each in successes], window)
    except StoreAbsent as absent:
        return ModelHistoryReport(model=model, message=absent.message)
    return ModelHistoryReport(
        model=model, count=len(entries), executions=tuple(map(_past, entries)), rolling_stats=stats
    )


def recipe_history_report(
    state_path: StoreAddress, recipe_hash: str, *, since: datetime | None = None
) -> RecipeHistoryReport:
    """Every execution of one compiled model."""
    recipe_hash = storable(recipe_hash)
    try:
        with read_store(state_path) as store:
            entries = Ledger(store).recipe_entries(recipe_hash, since)
    except StoreAbsent as absent:
        return RecipeHistoryReport(recipe_hash=recipe_hash, message=absent.message)
    return RecipeHistoryReport(
        recipe_hash=recipe_hash, count=len(entries), executions=tuple(map(_past, entries))
    )


def _is_declared(project: Callable[[], "Project"], model: str) -> bool:
    from rocky_engine.features.reports.model_names import (
        model_names,  # slow to import, and rarely needed
    )

    # A store can be read without its project.
    with suppress(ProjectError):
        return fold(model) in map(fold, model_names(project()))
    return False


def _unknown(ledger: Ledger, model: str) -> RockyError:
    newest = ledger.newest_attempt()
    names = [each.model_name for each in ledger.executions_of(newest.run_id)] if newest else []
    return RockyError(
        f"no run has recorded a model named '{model}'",
        hint=did_you_mean(model, names, "check the name, or build it with `rocky run`"),
    )


def _past(entry: LedgerEntry) -> PastExecution:
    execution = entry.execution
    return PastExecution(
        run_id=entry.run.run_id,
        model_name=execution.model_name,
        started_at=execution.started_at,
        duration_ms=execution.duration_ms,
        status=execution.status,
        sql_hash=execution.sql_hash,
        rows_affected=execution.rows_affected,
        recipe_identity=RecipeIdentity.of(execution),
    )
