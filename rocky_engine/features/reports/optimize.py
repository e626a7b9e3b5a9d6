"""`rocky optimize`: whether each model would be cheaper as a table or as a view."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rocky_engine.adapters.config import AdapterConfig
from rocky_engine.adapters.pricing import Prices
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, did_you_mean
from rocky_engine.loaders.config import DBT
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.diagnostics import Code, CompileError
from rocky_engine.model.strategy import traits_of
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.spend import ModelUsage, RecentUsage, recent_usage
from rocky_engine.state.store import StoreAbsent, read_store

_RUNS_READ = 100
_DAYS_PER_MONTH = 30
_ASSUMED_GIB = 0.1
_FAST_MS = 2000
_TABLE, _VIEW, _UNKNOWN = "table", "view", "unknown"


class StrategyRecommendation(Value):
    model_name: str
    current_strategy: str
    recommended_strategy: str
    estimated_monthly_savings: float
    reasoning: str
    compute_cost_per_run: float
    storage_cost_per_month: float
    downstream_references: int


class OptimizeReport(Document):
    command: str = "optimize"
    recommendations: tuple[StrategyRecommendation, ...]
    total_models_analyzed: int
    message: str | None


@dataclass(frozen=True)
class _Declared:
    """What the project's files say of a model."""

    strategy: str = _UNKNOWN
    dependents: int = 0


def optimize_report(
    project: Project,
    state_path: StoreAddress,
    *,
    model: str | None = None,
    models_dir: Path | None = None,
) -> OptimizeReport:
    declarations = _declared_models(project, models_dir)
    try:
        with read_store(state_path) as store:
            recent = recent_usage(store, _RUNS_READ)
            recorded = model is not None and Ledger(store).has_model(model)
        subject = f"model {model}" if model else "a model"
        no_history = f"none of the last {_RUNS_READ} production runs executed {subject}"
    except StoreAbsent as absent:
        recent, recorded, no_history = RecentUsage(), False, absent.message
    if model is not None and not recorded and fold(model) not in declarations:
        known = [*declarations, *(usage.model_name for usage in recent.models)]
        hint = did_you_mean(model, known, "`rocky dag` lists the models")
        raise RockyError(f"unknown model '{model}'", hint=hint)
    prices = project.prices
    recommendations = tuple(
        _recommend(usage, declarations.get(fold(usage.model_name), _Declared()), recent, prices)
        for usage in sorted(recent.models, key=lambda usage: usage.model_name)
        if model is None or fold(model) == fold(usage.model_name)
    )
    return OptimizeReport(
        recommendations=recommendations,
        total_models_analyzed=len(recommendations),
        message=None if recommendations else no_history,
    )


def _recommend(
    usage: ModelUsage, declared: _Declared, recent: RecentUsage, prices: Prices
) -> StrategyRecommendation:
    rates = prices.rates
    # A view computes every slice, so it is compared with whole builds.
    mean_ms = usage.whole_ms / usage.executions
    per_run = prices.warehouse_time(usage.duration_ms / usage.executions)
    gib = _ASSUMED_GIB if usage.bytes_written is None else usage.bytes_written / 2**30
    storage = gib * rates.storage_cost_per_gb_month
    best, savings = declared.strategy, 0.0
    if declared.strategy == _UNKNOWN:
        reasoning = (
            "current strategy is unknown (model not found in the compiled project); "
            "no recommendation"
        )
    elif traits_of(declared.strategy).loads_file:
        reasoning = "a seed has no other strategy"
    elif usage.executions < rates.min_history_runs:
        reasoning = f"insufficient history: {usage.executions} runs (need {rates.min_history_runs})"
    else:
        compute = prices.warehouse_time(mean_ms) * _runs_per_month(usage, recent)
        best, savings, reasoning = _cheaper(mean_ms, declared.dependents, compute, storage)
        if traits_of(declared.strategy).keeps_rows:
            reasoning += (
                f"; a change from {declared.strategy} loses rows that the sources have dropped"
            )
    return StrategyRecommendation(
        model_name=usage.model_name,
        current_strategy=declared.strategy,
        recommended_strategy=best,
        estimated_monthly_savings=0.0 if best == declared.strategy else savings,
        reasoning=reasoning,
        compute_cost_per_run=per_run,
        storage_cost_per_month=storage,
        downstream_references=declared.dependents,
    )


def _runs_per_month(usage: ModelUsage, recent: RecentUsage) -> float:
    days = (max(recent.run_starts) - min(recent.run_starts)).days
    return usage.executions / max(1, days) * _DAYS_PER_MONTH


def _cheaper(
    mean_ms: float, dependents: int, compute: float, storage: float
) -> tuple[str, float, str]:
    """Return the cheaper strategy, what it saves over the other in a month, and why."""
    if mean_ms < _FAST_MS and dependents <= 1:
        return _VIEW, storage, f"builds in {mean_ms:.0f} ms and has at most one dependent"
    if dependents >= 2:
        as_view, as_table = compute * dependents, compute + storage
        best = _TABLE if as_view > as_table else _VIEW
        why = (
            f"computing it for each of {dependents} dependents costs ${as_view:.4f} a month; "
            f"building it once and storing it costs ${as_table:.4f}"
        )
        return best, abs(as_view - as_table), why
    why = f"computing it costs ${compute:.4f} a month; storing it costs ${storage:.4f}"
    return _VIEW if compute < storage else _TABLE, abs(compute - storage), why


def _declared_models(project: Project, models_dir: Path | None) -> dict[str, _Declared]:
    declarations = {}
    for pipeline in _pipelines(project, models_dir):
        if not pipeline.models_dir.is_dir():
            continue
        try:
            graph = compile_pipeline(pipeline, {}, require_values=False)
        except CompileError as error:
            if any(diagnostic.code == Code.NO_MODELS for diagnostic in error.diagnostics):
                continue
            raise
        for name, model in graph.models.items():
            kind = model.spec.strategy.label
            strategy = _TABLE if kind == "full_refresh" else kind
            declarations[fold(name)] = _Declared(strategy, len(graph.children[name]))
    return declarations


def _pipelines(project: Project, models_dir: Path | None) -> Iterator[Pipeline]:
    """Yield the pipelines, even with an adapter that cannot run, as `Project.pipeline` won't."""
    places = {name: project.models_location(name) for name in project.runnable}
    if models_dir:
        beside_config = project.root / models_dir
        folder = (beside_config if beside_config.is_dir() else models_dir).resolve()
        owners = {
            name: place
            for name, place in places.items()
            if place[0].resolve() == folder and name not in project.replications
        }
        places = owners or {next(iter(project.pipelines)): (folder, "")}
    for name, (folder, pattern) in places.items():
        config = project.pipelines[name]
        if config.type == DBT:
            yield project.pipeline(name)
            continue
        adapter = project.config.adapter.get(config.target.adapter) or AdapterConfig(type="duckdb")
        contracts = project.root / "contracts"
        yield Pipeline(project, name, config, project.bind(adapter), folder, pattern, contracts)
