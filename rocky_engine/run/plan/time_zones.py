"""Refuses a run whose time zone would give kept rows other times or keys than they have.

Such rows would be taken for new ones, or new ones for old. Most queries give the same in every
zone, so after a change of zone they are run in both, and only a difference is refused.
"""

from collections.abc import Collection

from rocky_engine.adapters.facts import TIME_ZONE
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import RunRefused, WarehouseError
from rocky_engine.model.lineage import ColumnLineage, ColumnRef
from rocky_engine.model.render import standalone_sql
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.rewrite import subquery


def refuse_changed_times(run: RunContext, session: Session, afresh: Collection[str]) -> None:
    """Raise if a kept time or key would differ. `afresh` are the models that keep no row now."""
    plan, now = run.plan, run.catalog.environment.get(TIME_ZONE)
    lineage = ColumnLineage(plan.graph)
    for name, model in plan.graph.models.items():
        # By these columns a strategy tells the rows that it has from new ones.
        columns = [*filter(None, [model.spec.strategy.dated_by]), *model.spec.strategy.key]
        before = _zone_of_rows(run, name) if columns and name not in afresh else None
        if not (before and now) or before == now:
            continue
        starts = [ColumnRef(model=name, column=column) for column in columns]
        above = (edge.source for start in starts for edge in lineage.upstream(start))
        for origin in dict.fromkeys([*starts, *above]):
            # A time_interval query always runs in UTC.
            is_exposed = origin.model in plan.selected and origin.model not in plan.partitioned
            if is_exposed and _differs(run, session, origin, before, now):
                raise RunRefused(
                    f"its rows were built in the time zone {before}, and in {now} the column "
                    f"{origin.column} of {origin.model} has other values, so rows would be "
                    "repeated or missed",
                    hint=f"run with TZ={before}; to make the query the same in every zone, convert "
                    f"with AT TIME ZONE '{before}'",
                    file=model.spec.file,
                    model=name,
                )


def _zone_of_rows(run: RunContext, name: str) -> str | None:
    """Return the zone that a model's table was built in, or None if that is unknown."""
    plan = run.plan
    table = plan.destination.tables.get(name)
    relation = run.catalog.relations.get(table) if table else None
    if not (table and relation and relation.kind == "table"):
        return None
    if relation.stamp and relation.stamp.zone:
        return relation.stamp.zone
    baseline = run.history(table).baseline
    return baseline.environment.get(TIME_ZONE) if baseline else None


def _differs(run: RunContext, session: Session, column: ColumnRef, before: str, now: str) -> bool:
    sql = standalone_sql(run.plan.graph.models[column.model].spec, run.plan.sql(column.model))
    query = f"SELECT {session.dialect.quote(column.column)} FROM {subquery(sql)} AS result"

    def checksum(zone: str) -> tuple[str, ...]:
        with session.in_zone(zone), session.transaction(), session.staged(query) as stage:
            return session.scan(stage, checksums=[session.columns(stage)]).checksums

    try:
        earlier = checksum(before)
        # A column of random values or of the clock differs in any one zone too.
        return earlier != checksum(now) and earlier == checksum(before)
    except WarehouseError:
        # It reads something that this run has yet to build, or its build will say what is wrong.
        return False
