"""What a pipeline cost and saved over a period, by day, model and tenant."""

from collections.abc import Sequence
from datetime import datetime

from rocky_engine.adapters.pricing import Prices
from rocky_engine.documents import Value
from rocky_engine.features.reports.cost_totals import (
    Dimension,
    Savings,
    Totals,
    grouped,
    savings_of,
    totals_of,
)
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.spend import Spend, spend_by_day
from rocky_engine.state.store import StoreAbsent, read_store


class CostLine(Totals):
    key: str
    executions: int
    savings: Savings | None


class CostRollup(Value):
    total: CostLine
    by_day: tuple[CostLine, ...]  # newest first; a day without runs has no line
    by_model: tuple[CostLine, ...]  # longest first
    by_tenant: tuple[CostLine, ...]


def cost_rollup(
    state_path: StoreAddress, prices: Prices, pipeline: str, since: datetime
) -> CostRollup:
    """What one pipeline's production runs cost and saved, added up three ways."""
    try:
        with read_store(state_path) as store:
            days = spend_by_day(store, pipeline, since)
    except StoreAbsent:
        days = {}
    spent = [each for day in days.values() for each in day]

    def line(key: str, own: Sequence[Spend]) -> CostLine:
        builds = sum(each.executions for each in own)
        savings = savings_of(own, prices)
        return CostLine(key=key, executions=builds, savings=savings, **totals_of(own, prices))

    def ranked(by: Dimension) -> tuple[CostLine, ...]:
        lines = (line(key, own) for key, own in grouped(spent, by))
        return tuple(sorted(lines, key=lambda each: -each.total_duration_ms))

    return CostRollup(
        total=line("total", spent),
        by_day=tuple(line(day.isoformat(), days[day]) for day in reversed(days)),
        by_model=ranked(Dimension.MODEL),
        by_tenant=ranked(Dimension.TENANT),
    )
