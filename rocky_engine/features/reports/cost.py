"""`rocky cost`: recorded work at today's prices, and what skipping saved."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rocky_engine.adapters.pricing import Prices
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, did_you_mean
from rocky_engine.features.reports.cost_totals import (
    Dimension,
    Savings,
    Totals,
    grouped,
    savings_of,
    totals_of,
)
from rocky_engine.features.reports.recorded_run import read_run
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import ModelStatus, RunScope
from rocky_engine.state.spend import Spend, is_recorded, spend_of_run, spend_since
from rocky_engine.state.store import StoreAbsent, read_store


class CostGroup(Totals):
    dimension: Dimension
    key: str
    model_count: int


class ModelCost(Value):
    model_name: str
    status: ModelStatus
    duration_ms: int
    rows_affected: int | None
    bytes_scanned: int | None
    bytes_written: int | None
    cost_usd: float | None
    tenant: str | None


class ModelRollup(Totals):
    model_name: str
    executions: int
    savings: Savings | None


class CostReport(Totals, Document):
    command: str = "cost"
    adapter_type: str | None
    groups: tuple[CostGroup, ...] | None
    savings: Savings | None  # None if the gate was off


class RunCost(CostReport):
    run_id: str
    status: str
    trigger: str
    run_scope: RunScope
    started_at: datetime
    finished_at: datetime
    duration_ms: int
    per_model: tuple[ModelCost, ...]


class PeriodCost(CostReport):
    since: datetime
    run_count: int
    models: tuple[ModelRollup, ...]
    message: str | None


def run_cost(
    state_path: StoreAddress,
    prices: Prices,
    target: str,
    *,
    model: str | None = None,
    by: Dimension | None = None,
) -> RunCost:
    """The cost of the run with this id, or for `latest`, of production's newest."""
    with read_store(state_path) as store:
        ledger = Ledger(store)
        run = ledger.require_run(target, production_only=True)
        if run.status is None or run.finished_at is None:
            raise RockyError(
                f"run {run.run_id} has not ended: it is still running, or it was killed",
                hint="`rocky cost --since DATE` counts what it has recorded so far",
            )
        recorded = read_run(ledger, run)
        spent = _only(model, spend_of_run(store, run.run_id))
    if model is not None and not spent:
        known = [each.model_name for each in recorded.records]
        raise RockyError(
            f"run {run.run_id} has no model '{model}'",
            hint=did_you_mean(model, known, "leave out --model to list its models"),
        )
    return RunCost(
        **recorded.heading(),
        run_scope=recorded.scope_for_clients,
        duration_ms=recorded.duration_ms,
        per_model=tuple(
            ModelCost(
                model_name=each.model_name,
                status=each.status,
                duration_ms=each.duration_ms,
                rows_affected=each.rows_affected,
                bytes_scanned=each.bytes_scanned,
                bytes_written=each.bytes_written,
                cost_usd=prices.cost(each.duration_ms, each.bytes_scanned),
                tenant=each.tenant,
            )
            for each in recorded.executed()
            if _matches(model, each.model_name)
        ),
        **_rollup(spent, prices, by),
    )


def period_cost(
    state_path: StoreAddress,
    prices: Prices,
    since: datetime,
    *,
    model: str | None = None,
    by: Dimension | None = None,
) -> PeriodCost:
    """The cost of the production runs that started at `since` or later."""
    try:
        with read_store(state_path) as store:
            run_count, spent = spend_since(store, since)
            if model is not None and not is_recorded(store, model):
                known = [each.model_name for each in spent]
                raise RockyError(
                    f"no run has recorded a model '{model}'",
                    hint=did_you_mean(model, known, "leave out --model to list the models"),
                )
        message = None if run_count else "no production run started in this period"
    except StoreAbsent as absent:
        run_count, spent, message = 0, [], absent.message
    spent = _only(model, spent)
    return PeriodCost(
        since=since,
        run_count=run_count,
        models=tuple(
            ModelRollup(
                model_name=name,
                executions=sum(each.executions for each in own),
                savings=savings_of(own, prices),
                **totals_of(own, prices),
            )
            for name, own in grouped(spent, Dimension.MODEL)
        ),
        message=message,
        **_rollup(spent, prices, by),
    )


def _matches(wanted: str | None, name: str) -> bool:
    return wanted is None or fold(wanted) == fold(name)


def _only(model: str | None, spent: Iterable[Spend]) -> list[Spend]:
    return [each for each in spent if _matches(model, each.model_name)]


def _rollup(spent: Sequence[Spend], prices: Prices, by: Dimension | None) -> dict[str, Any]:
    """The fields of `CostReport`."""
    groups = None
    if by:
        groups = tuple(
            CostGroup(dimension=by, key=key, model_count=len(own), **totals_of(own, prices))
            for key, own in grouped((each for each in spent if each.executions), by)
        )
    return totals_of(spent, prices) | {
        "adapter_type": prices.adapter_type,
        "groups": groups,
        "savings": savings_of(spent, prices),
    }
