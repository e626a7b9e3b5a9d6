"""Copies every row of one store into another of the same schema version.

The tables are found by reflection, so this also serves versions older than `tables.py`.
"""

import json
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import sqlalchemy as sa

from rocky_engine.state.columns import Text
from rocky_engine.state.statements import Transact
from rocky_engine.state.tables import VERSION_TABLE

_ROWS_AT_ONCE = 500


def replace_contents(destination: sa.Connection, source: Transact) -> None:
    """Replace the destination's rows, inside its transaction, with one snapshot of the source."""
    schema = sa.MetaData()
    schema.reflect(destination, only=lambda name, _: name != VERSION_TABLE)
    tables = [_portable(table) for table in schema.sorted_tables]
    for table in reversed(tables):
        destination.execute(table.delete())
    with closing(_batches(source, tables)) as batches:
        for table, rows in batches:
            destination.execute(table.insert(), rows)
    if destination.dialect.name == "postgresql":
        from rocky_engine.state.postgres import continue_numbering

        for reflected in schema.sorted_tables:
            if (column := reflected.autoincrement_column) is not None:
                continue_numbering(destination, reflected.name, column.name)


def _portable(table: sa.Table) -> sa.TableClause:
    def kind(column: sa.Column[Any]) -> Any:
        if isinstance(column.type, sa.JSON):
            return sa.JSON(none_as_null=True)
        return Text() if isinstance(column.type, sa.String) else column.type.as_generic()

    return sa.table(table.name, *(sa.column(column.name, kind(column)) for column in table.c))


def _batches(
    source: Transact, tables: Sequence[sa.TableClause]
) -> Generator[tuple[sa.TableClause, list[dict[str, Any]]], None, None]:
    """Yield the source's rows in batches.

    As a generator, it keeps the destination's errors out of the source's transaction, which would
    report them as the source's.
    """
    with source() as connection:
        for table in tables:
            # As text, which keeps JSON's null apart from SQL's.
            documents = {column.name for column in table.c if isinstance(column.type, sa.JSON)}
            columns = (
                sa.cast(c, sa.Text).label(c.name) if c.name in documents else c for c in table.c
            )
            query = sa.select(*columns).execution_options(yield_per=_ROWS_AT_ONCE)
            with connection.execute(query) as result:
                for rows in result.mappings().partitions():
                    yield (
                        table,
                        [{**row, **{n: _parsed(row[n]) for n in documents}} for row in rows],
                    )


def _parsed(document: str | None) -> object:
    if document == "null":
        return sa.JSON.NULL
    return None if document is None else json.loads(document)
