"""The SQL of a run, for people to read. No warehouse is opened."""

from rocky_engine.documents import Value
from rocky_engine.model.render import standalone_sql
from rocky_engine.model.strategy import FullRefresh, Snapshot
from rocky_engine.run.plan.planner import Plan
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.placeholders import with_interval_bounds
from rocky_engine.sql.rewrite import subquery


class PlannedStatement(Value):
    purpose: str  # the model's strategy
    model: str
    target: str
    sql: str


def statements(plan: Plan) -> tuple[PlannedStatement, ...]:
    """Each model as a statement that builds it from nothing.

    What a strategy does to a table that exists depends on that table, and cannot be shown.
    """
    found = []
    for name in plan.selected:
        spec, table = plan.graph.models[name].spec, plan.destination.tables[name]
        if spec.seed:
            sql = f"-- seed: no SQL stands for it; `rocky seed` loads {spec.file!r}"
            found.append(PlannedStatement(purpose="seed", model=name, target=str(table), sql=sql))
            continue
        query = standalone_sql(spec, _within_asked_partitions(plan, name)).strip()
        if isinstance(spec.strategy, Snapshot):
            query = _first_versions(query, spec.strategy, spec.dialect)
        quoted = spec.dialect.table(table)
        if spec.is_view or isinstance(spec.strategy, FullRefresh):
            kind = spec.strategy.type.replace("_", " ").upper() if spec.is_view else "TABLE"
            sql = f"CREATE OR REPLACE {kind} {quoted} AS\n{query}"
        elif name in plan.destination.folders:
            sql = (
                "-- content_addressed: a run writes these rows to a Delta table instead\n"
                f"CREATE TABLE IF NOT EXISTS {quoted} AS\n{query}"
            )
        else:
            sql = (
                f"-- {spec.strategy.type}: if the table exists, a run writes into it instead\n"
                f"CREATE TABLE IF NOT EXISTS {quoted} AS\n{query}"
            )
        found.append(
            PlannedStatement(purpose=spec.strategy.type, model=name, target=str(table), sql=sql)
        )
    return tuple(found)


def _first_versions(query: str, strategy: Snapshot, dialect: Dialect) -> str:
    """Every row as the current version of itself."""
    names, dated_by = strategy.snapshot_meta_column_names, strategy.updated_at
    quote, timestamp = dialect.quote, dialect.timestamp_type
    added = {
        names.valid_from: f"CAST({quote(dated_by) if dated_by else dialect.now()} AS {timestamp})",
        names.valid_to: f"CAST({strategy.valid_to_current or 'NULL'} AS {timestamp})",
        names.is_current: "true",
        names.snapshot_id: dialect.md5(dialect.row_as_text([*map(quote, strategy.unique_key)])),
    }
    if strategy.deletes == "new_record":
        added[names.is_deleted] = "false"
    items = ", ".join(f"{value} AS {quote(name)}" for name, value in added.items())
    return f"SELECT *, {items} FROM {subquery(query)}"


def _within_asked_partitions(plan: Plan, name: str) -> str:
    """Where the flags name no partitions, the table decides them, so the query takes all time."""
    sql = plan.sql(name)
    if name in plan.partitioned and plan.options.wanted_partitions().first:
        chosen = plan.choose_partitions(name, None)
        return with_interval_bounds(sql, chosen[0].start, chosen[-1].end) if chosen else sql
    return sql


def create_schemas(plan: Plan) -> list[str]:
    quote = plan.graph.manifest.adapter.dialect.quote
    schemas = dict.fromkeys(quote(table.catalog, table.schema) for table in plan.writes)
    return [f"CREATE SCHEMA IF NOT EXISTS {schema}" for schema in schemas]
