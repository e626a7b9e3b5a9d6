"""The SQL of a run, for people to read. No warehouse is opened."""

from rocky_engine.compile.render import standalone_sql
from rocky_engine.documents import Value
from rocky_engine.project.strategy import FullRefresh, Snapshot
from rocky_engine.run.plan import Plan
from rocky_engine.sql.names import quote


class Statement(Value):
    purpose: str  # the model's strategy
    model: str
    target: str
    sql: str


def statements(plan: Plan) -> tuple[Statement, ...]:
    """Each model as a statement that builds it from nothing.

    What a strategy does to a table that exists depends on that table, and cannot be shown.
    """
    found = []
    for name in plan.selected:
        spec, table = plan.graph.models[name].spec, plan.destination.tables[name]
        query = standalone_sql(spec, plan.sql(name)).strip()
        if spec.is_view or isinstance(spec.strategy, FullRefresh):
            sql = f"CREATE OR REPLACE {'VIEW' if spec.is_view else 'TABLE'} {table.sql} AS\n{query}"
        elif isinstance(spec.strategy, Snapshot):
            sql = f"-- snapshot: a run adds the versions of these rows that are new\n{query}"
        else:
            sql = (
                f"-- {spec.strategy.type}: if the table exists, a run writes into it instead\n"
                f"CREATE TABLE IF NOT EXISTS {table.sql} AS\n{query}"
            )
        found.append(Statement(purpose=spec.strategy.type, model=name, target=str(table), sql=sql))
    return tuple(found)


def create_schemas(plan: Plan) -> list[str]:
    schemas = dict.fromkeys(quote(table.catalog, table.schema) for table in plan.writes)
    return [f"CREATE SCHEMA IF NOT EXISTS {schema}" for schema in schemas]
