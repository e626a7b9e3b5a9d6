"""Compares what a run spent with its budgets. That happens once the work is done."""

from collections.abc import Iterator, Sequence

from rocky_engine.model.config import Budget
from rocky_engine.run.plan.planner import Plan
from rocky_engine.state.records import BudgetBreach, Execution, ModelStatus


def breaches(plan: Plan, executions: Sequence[Execution], duration_ms: int) -> list[BudgetBreach]:
    overall = plan.graph.manifest.settings.budget
    worked = [execution for execution in executions if execution.status is not ModelStatus.SKIPPED]
    found = list(_over(overall, overall, worked, duration_ms, None))
    for execution in worked:
        if own := plan.graph.models[execution.model_name].spec.budget:
            found += _over(own, overall, [execution], execution.duration_ms, execution.model_name)
    return found


def _over(
    budget: Budget,
    overall: Budget,
    worked: Sequence[Execution],
    duration_ms: int,
    model: str | None,
) -> Iterator[BudgetBreach]:
    scanned = [
        execution.bytes_scanned for execution in worked if execution.bytes_scanned is not None
    ]
    totals = {
        "max_usd": sum(execution.cost_usd for execution in worked),
        "max_duration_ms": duration_ms,
        # What was not measured is not zero, and is not checked.
        "max_bytes_scanned": sum(scanned) if scanned else None,
    }
    for key, actual in totals.items():
        limit = getattr(budget, key)
        if limit is not None and actual is not None and actual > limit:
            action = budget.on_breach or overall.on_breach or "warn"
            yield BudgetBreach(
                limit_type=key, limit=limit, actual=actual, model=model, on_breach=action
            )
