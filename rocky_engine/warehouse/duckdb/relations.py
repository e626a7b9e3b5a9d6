"""Looks up one table or view, as the session's own transaction sees it."""

from rocky_engine.sql.names import TableName, literal
from rocky_engine.warehouse.facts import Relation, Stamp
from rocky_engine.warehouse.interface import Session


def find_relation(session: Session, name: TableName) -> Relation | None:
    rows = session.execute(
        "SELECT table_catalog, table_schema, table_name, table_type, table_comment "
        f"FROM information_schema.tables WHERE lower(table_name) = lower({literal(name.table)})"
    )
    for catalog, schema, table, kind, comment in rows:
        if TableName(catalog, schema, table) == name:
            return Relation("view" if kind == "VIEW" else "table", Stamp.parse(comment))
    return None
