"""`rocky plan` and `rocky apply`: a run that is written down first and carried out later."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from rocky_engine.documents import Document
from rocky_engine.errors import RunRefused
from rocky_engine.features.plans.emitting import PlannedStatement, statements
from rocky_engine.features.plans.plan_store import StoredPlan, write_plan
from rocky_engine.features.running.planning import plan_for
from rocky_engine.features.running.resume import restore
from rocky_engine.hashing import digest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.model.graph import Graph
from rocky_engine.model.render import standalone_sql
from rocky_engine.paths import label
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import Plan, make_plan
from rocky_engine.run.plan.request import capture
from rocky_engine.sql.dialects import DUCKDB
from rocky_engine.sql.placeholders import with_interval_bounds
from rocky_engine.sql.rewrite import subquery
from rocky_engine.state.records import Request


class SavedPlan(StoredPlan):
    kind: Literal["run"] = "run"
    request: Request
    models: dict[str, str]  # a hash of each model's logic, checks, and where it reads and writes
    statements: tuple[PlannedStatement, ...]


class PlanReport(Document):
    command: str = "plan"
    filter: str = ""
    plan_id: str
    plan_kind: str
    created_at: datetime
    models: tuple[str, ...]
    execution_layers: list[list[str]]
    statements: tuple[PlannedStatement, ...]
    warnings: tuple[str, ...] | None


def save_plan(pipeline: Pipeline, options: RunOptions) -> PlanReport:
    plan = plan_for(discovered(pipeline), options)
    saved = SavedPlan(
        request=capture(plan.graph.manifest, plan.options),
        models=_model_hashes(plan),
        statements=statements(plan),
    )
    layers = ([name for name in layer if name in saved.models] for layer in plan.graph.layers)
    return PlanReport(
        filter=options.filter or "",
        plan_id=write_plan(pipeline.project, saved),
        plan_kind=saved.kind,
        created_at=datetime.now(UTC),
        models=plan.selected,
        execution_layers=[layer for layer in layers if layer],
        statements=saved.statements,
        warnings=tuple(plan.warnings) or None,
    )


def prepare_apply(project: Project, saved: SavedPlan, **own: Any) -> tuple[Graph, RunOptions]:
    """The run that a plan stands for, unless the project has moved on."""
    graph, options = restore(project, saved.request, **own)
    plan = make_plan(graph, options)
    now = _model_hashes(plan)
    changed = {n for n in now.keys() | saved.models.keys() if now.get(n) != saved.models.get(n)}
    # A plan of version 0.1 names no warehouse, and hashed the trees of DuckDB's parser.
    if saved.request.warehouse is None and graph.manifest.adapter.dialect.parser == DUCKDB.parser:
        changed -= {shown.model for shown in saved.statements if _still_runs(plan, shown)}
    if changed:
        raise RunRefused(
            f"these models have changed since the plan was made: {', '.join(sorted(changed))}",
            hint="make a new plan with `rocky plan`",
        )
    return graph, options


def _still_runs(plan: Plan, shown: PlannedStatement) -> bool:
    """Whether a statement of version 0.1 has the model's strategy, table and query of today."""
    name = shown.model
    if name not in plan.selected:
        return False
    spec, sql = plan.graph.models[name].spec, plan.sql(name)
    is_asked = name in plan.partitioned and plan.options.wanted_partitions().first
    if chosen := is_asked and plan.choose_partitions(name, None):
        sql = with_interval_bounds(sql, chosen[0].start, chosen[-1].end, "UTC")
    query, then = standalone_sql(spec, sql).strip(), shown.sql.partition(" AS\n")[2]
    # That of a snapshot adds its own columns around the query.
    is_inside = spec.strategy.keeps_history and then.endswith(f" FROM {subquery(query)}")
    is_placed = (shown.purpose, shown.target) == (spec.strategy.type, str(plan.locate(name)))
    return is_placed and (then == query or is_inside)


def _model_hashes(plan: Plan) -> dict[str, str]:
    graph, root = plan.graph, plan.graph.manifest.root
    files = [(file.catalog, label(Path(file.identity), root)) for file in plan.databases]
    return {
        name: digest(
            graph.models[name].bound_key,
            [(check.key, check.severity) for check in graph.models[name].checks],
            [str(plan.locate(model)) for model in (name, *graph.stored_parents(name))],
            files,
        )
        for name in plan.selected
    }
