"""What a step records about a model: the hashes of its recipe, its provenance and its quality."""

from dataclasses import dataclass

from rocky_engine.adapters.interface import Session
from rocky_engine.checks.freshness import lag_seconds
from rocky_engine.errors import WarehouseError
from rocky_engine.gate.tables import ObservedTable
from rocky_engine.hashing import digest
from rocky_engine.model.model import Model
from rocky_engine.run.execute.gating import GateResult
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.sql.query import Hazard
from rocky_engine.state.evidence import DefinitionEvidence
from rocky_engine.state.records import Provenance, Quality, Recipe, RunScope
from rocky_engine.version import CONTRACT_VERSION, PACKAGE_VERSION


@dataclass(frozen=True)
class Identity:
    recipe: Recipe
    recipe_hash: str
    sql_hash: str
    env_hash: str


def identify(plan: Plan, name: str, dialect: str, sql: str | None = None) -> Identity:
    """`sql` is for a model that another tool has rendered."""
    recipe = Recipe(
        model=name,
        sql=plan.sql(name) if sql is None else sql,
        strategy=plan.graph.models[name].spec.strategy.model_dump(mode="json"),
        target=plan.destination.tables[name].parts,
        dialect=dialect,
    )
    return Identity(
        recipe=recipe,
        recipe_hash=digest(vars(recipe)),
        sql_hash=digest(recipe.sql)[:16],
        env_hash=digest(CONTRACT_VERSION, PACKAGE_VERSION, dialect),
    )


def provenance_of(run: RunContext, name: str, gated: GateResult) -> Provenance:
    inputs, write = run.inputs[name], run.writes[name]

    def constructs(hazard: Hazard) -> tuple[str, ...]:
        found = (obstacle for obstacle in inputs.obstacles if obstacle.hazard is hazard)
        return tuple(
            dict.fromkeys(o.construct + (f" (in {o.via})" if o.via else "") for o in found)
        )

    return Provenance(
        environment=dict(run.catalog.environment),
        from_scratch=write.starts_afresh or write.existing is None,
        impure=constructs(Hazard.IMPURE),
        opaque=constructs(Hazard.OPAQUE),
        indirect=tuple(table.parts for table in sorted(inputs.indirect)),
        definitions=tuple(
            evidence
            for evidence in gated.observed
            if isinstance(evidence, DefinitionEvidence) and evidence.kind != "view"
        ),
    )


def request_measures(run: RunContext, model: Model, table: ObservedTable) -> None:
    """Ask for a table's quality measures before it is fingerprinted, so one scan serves both.

    A view is not measured, because that would run its query.
    """
    plan = run.plan
    config = plan.graph.manifest.settings
    if config.run.metrics and plan.destination.scope is RunScope.PRODUCTION and not model.is_view:
        freshness = plan.graph.freshness(model.name)
        column = (freshness and freshness.time_column) or model.strategy.dated_by
        table.request_measures(None if run.hides(model.name, column) else column)


def measure(session: Session, table: ObservedTable) -> Quality | None:
    try:
        scan = table.measures(session)
    except WarehouseError:
        return None
    if scan is None:
        return None
    newest = next((watermark.nanoseconds for watermark in scan.watermarks if watermark), None)
    names = (column.name for column in table.columns(session))
    return Quality(
        row_count=scan.rows,
        null_rates={
            n: nulls / (scan.rows or 1) for n, nulls in zip(names, scan.nulls, strict=True)
        },
        freshness_lag_seconds=None if newest is None else lag_seconds(newest),
    )
