"""`rocky preview cost`: the time and cost of a branch's builds, beside production's."""

from collections.abc import Sequence

from rocky_engine.documents import Document, Value
from rocky_engine.features.branches.contents import OnWait, read_preview
from rocky_engine.features.branches.production import OTHER_PRODUCTION, production_builds
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.strategy import traits_of
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import LedgerEntry


class TimeAndCost(Value):
    duration_ms: int
    cost_usd: float

    def minus(self, other: "TimeAndCost") -> "TimeAndCost":
        return TimeAndCost(
            duration_ms=self.duration_ms - other.duration_ms,
            cost_usd=self.cost_usd - other.cost_usd,
        )


class TimedBuild(TimeAndCost):
    run_id: str
    strategy: str
    rows_affected: int | None


class ModelCostChange(Value):
    model: str
    branch: TimedBuild
    production: TimedBuild | None  # None if production never built it
    delta: TimeAndCost | None
    production_is_incremental: bool


class CostTotals(Value):
    """`branch`, `production` and `delta` cover the models that both have built."""

    branch: TimeAndCost
    production: TimeAndCost
    delta: TimeAndCost
    new_models: TimeAndCost


class PreviewCost(Document):
    command: str = "preview cost"
    branch: str
    run_id: str | None
    models: tuple[ModelCostChange, ...]
    totals: CostTotals
    warnings: tuple[str, ...] | None


def cost_preview(
    pipeline: Pipeline,
    state_path: StoreAddress,
    name: str,
    on_wait: OnWait,
    *,
    defer_to_state: StoreAddress | None = None,
) -> PreviewCost:
    preview = read_preview(pipeline, state_path, name, on_wait)
    theirs = production_builds(pipeline, defer_to_state or state_path, preview.tables)
    models = tuple(
        _model(model, table.build, theirs.get(model))
        for model, table in preview.tables.items()
        if table.build
    )
    warnings = preview.warnings
    if unrecorded := [model for model, table in preview.tables.items() if not table.build]:
        warnings += (f"the store has no record of the branch's builds of {', '.join(unrecorded)}",)
    if not defer_to_state and preview.reads_another_file:
        warnings += (OTHER_PRODUCTION,)
    branch = _total([change.branch for change in models if change.production])
    production = _total([change.production for change in models if change.production])
    return PreviewCost(
        branch=preview.branch.name,
        run_id=preview.run_id,
        models=models,
        totals=CostTotals(
            branch=branch,
            production=production,
            delta=branch.minus(production),
            new_models=_total([change.branch for change in models if not change.production]),
        ),
        warnings=warnings or None,
    )


def _model(model: str, ours: LedgerEntry, theirs: LedgerEntry | None) -> ModelCostChange:
    branch, production = _build(ours), _build(theirs) if theirs else None
    return ModelCostChange(
        model=model,
        branch=branch,
        production=production,
        delta=branch.minus(production) if production else None,
        production_is_incremental=production is not None
        and traits_of(production.strategy).keeps_rows,
    )


def _build(entry: LedgerEntry) -> TimedBuild:
    execution = entry.execution
    return TimedBuild(
        run_id=entry.run.run_id,
        strategy=execution.strategy,
        duration_ms=execution.duration_ms,
        cost_usd=execution.cost_usd,
        rows_affected=execution.rows_affected,
    )


def _total(builds: Sequence[TimedBuild]) -> TimeAndCost:
    return TimeAndCost(
        duration_ms=sum(build.duration_ms for build in builds),
        cost_usd=sum(build.cost_usd for build in builds),
    )
