"""`rocky estimate`: the warehouse's plan for each model, and what its past builds took."""

from collections.abc import Callable, Sequence
from statistics import fmean

from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.pricing import Prices
from rocky_engine.documents import Document, Value
from rocky_engine.errors import FailureKind, WarehouseError
from rocky_engine.features.running.planning import plan_for
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.graph import CompiledModel
from rocky_engine.model.render import standalone_sql
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.context import RunContext
from rocky_engine.state.spend import PastBuild, recent_builds
from rocky_engine.state.store import StoreAbsent, read_store

_BUILDS_READ = 10


class ModelEstimate(Value):
    model_name: str
    raw_explain: str  # empty if there is no plan, because clients require the field
    no_plan_reason: str | None
    samples: int  # the builds that the figures below come from
    estimated_duration_ms: int | None
    estimated_cost_usd: float | None
    estimated_rows: int | None
    edited_since: bool | None  # those builds were of another definition


class EstimateReport(Document):
    command: str = "estimate"
    estimates: tuple[ModelEstimate, ...]
    total_models: int
    models_without_history: int  # the totals leave them out
    total_estimated_duration_ms: int | None
    total_estimated_cost_usd: float | None
    message: str | None


def estimate_report(
    pipeline: Pipeline, options: RunOptions, on_notice: Callable[[str], None]
) -> EstimateReport:
    """Estimate a build of each model that `options` selects. Nothing is written."""
    plan = plan_for(pipeline, options)
    prices = Prices(pipeline.adapter.type, pipeline.project.config.cost)
    try:
        with read_store(options.state_path) as store:
            past = {name: recent_builds(store, name, _BUILDS_READ) for name in plan.selected}
        message = None
    except StoreAbsent as absent:
        past, message = {}, absent.message
    with (
        pipeline.adapter.open(read_only(plan.databases), on_notice) as warehouse,
        warehouse.session() as session,
    ):
        run = RunContext(plan, warehouse, warehouse.catalog(), histories={})
        plans = {name: _explain(run, name, session) for name in plan.selected}
    estimates = tuple(
        _estimate(plan.graph.models[name], text, reason, past.get(name, ()), prices)
        for name, (text, reason) in plans.items()
    )
    known = [ms for model in estimates if (ms := model.estimated_duration_ms) is not None]
    return EstimateReport(
        estimates=estimates,
        total_models=len(estimates),
        models_without_history=len(estimates) - len(known),
        total_estimated_duration_ms=sum(known) if known else None,
        total_estimated_cost_usd=prices.cost(sum(known)) if known else None,
        message=message,
    )


def _explain(run: RunContext, name: str, session: Session) -> tuple[str, str | None]:
    """Return the plan of a model's query, or why there is none."""
    plan, catalog = run.plan, run.catalog
    if name in plan.graph.seeds:
        return "", "it is a seed, and has no query"
    explain = plan.graph.manifest.adapter.explain
    if explain is None:
        return "", f"{session.dialect.name} has no EXPLAIN"
    parents = [read for read in plan.graph.reads(name) if isinstance(read, str)]
    if unbuilt := [parent for parent in parents if plan.locate(parent) not in catalog.relations]:
        return "", (
            f"no table exists yet for upstream {', '.join(unbuilt)}; "
            f"run `rocky run --select +{name} --exclude {name}` first"
        )
    if run.privacy and run.privacy.may_read_hidden(name):
        return "", "it reads a classified column, whose least and greatest values a plan can quote"
    query = standalone_sql(plan.graph.models[name].spec, plan.sql(name))
    try:
        return "\n".join(str(row[-1]) for row in session.execute(f"{explain} {query}")), None
    except WarehouseError as error:
        if error.kind is FailureKind.CONNECTION_FAILED:
            raise
        return "", f"the warehouse cannot plan it: {error.message}"


def _estimate(
    model: CompiledModel,
    raw_explain: str,
    no_plan_reason: str | None,
    past: Sequence[PastBuild],
    prices: Prices,
) -> ModelEstimate:
    alike = [build for build in past if build.definition_key == model.definition_key]
    builds = alike or past
    mean_ms = round(fmean(build.duration_ms for build in builds)) if builds else None
    return ModelEstimate(
        model_name=model.name,
        raw_explain=raw_explain,
        no_plan_reason=no_plan_reason,
        samples=len(builds),
        estimated_duration_ms=mean_ms,
        estimated_cost_usd=None if mean_ms is None else prices.cost(mean_ms),
        estimated_rows=builds[0].row_count if builds else None,
        edited_since=not alike if builds else None,
    )
