"""Holds a run and its models to their budgets."""

from collections.abc import Iterator, Sequence

from rocky_engine.model.config import Budget
from rocky_engine.model.graph import Graph
from rocky_engine.state.records import BudgetBreach, Execution, ModelStatus


def breaches_of(
    graph: Graph,
    executions: Sequence[Execution],
    duration_ms: int,
    earlier: Sequence[tuple[Sequence[Execution], int]],
) -> list[BudgetBreach]:
    """Return the limits that the run, or one of its models, went over.

    `earlier` has the executions and the time of each step before it in the same Dagster run. A
    limit that those broke is not broken again.
    """
    overall = graph.manifest.settings.budget
    worked, before = (
        [execution for execution in group if execution.status is not ModelStatus.SKIPPED]
        for group in (executions, [execution for step, _ in earlier for execution in step])
    )
    before_ms = sum(step_ms for _, step_ms in earlier)
    broken = {breach.limit_type for breach in _over(overall, overall, before, before_ms, None)}
    together = _over(overall, overall, before + worked, before_ms + duration_ms, None)
    found = [breach for breach in together if breach.limit_type not in broken]
    return [*found, *(breach for execution in worked for breach in own_breaches(graph, execution))]


def own_breaches(graph: Graph, execution: Execution) -> tuple[BudgetBreach, ...]:
    """Return the limits of its own that a model went over."""
    name, overall = execution.model_name, graph.manifest.settings.budget
    own = graph.models[name].spec.budget
    if own is None or execution.status is ModelStatus.SKIPPED:
        return ()
    return tuple(_over(own, overall, [execution], execution.duration_ms, name))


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
