"""Finds the rows that a table of kept rows had before someone edited it.

An ordinary build rewrites only some of them, and a full refresh would lose the rows that a source
has purged. But if the query's oldest rows have the fingerprint that the last build recorded, they
are exactly the table as it was, and putting them back loses nothing but the edit.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import WarehouseError
from rocky_engine.gate.salt import Salt
from rocky_engine.gate.tables import ObservedTable, ScanRequest, Unfingerprintable
from rocky_engine.sql.names import TableName, quote
from rocky_engine.sql.rewrite import subquery
from rocky_engine.state.evidence import Baseline

_ROWS = TableName("temp", "main", "__rocky_as_built")


@contextmanager
def rows_as_built(
    session: Session,
    table: TableName,
    query: str,
    time_column: str | None,
    baseline: Baseline,
    salt: Salt,
) -> Iterator[TableName | None]:
    """A temporary table of those rows. `query` has no bound.

    None if they cannot be computed again, or if rows were added by hand, which would be lost.
    """
    is_same = False
    with suppress(WarehouseError, Unfingerprintable):
        if session.scan(table).rows <= (baseline.rows or 0):
            columns = ", ".join(quote(column.name) for column in baseline.columns)
            oldest = f"ORDER BY {quote(time_column)} LIMIT {baseline.rows}" if time_column else ""
            session.execute(
                f"CREATE OR REPLACE TEMP TABLE {_ROWS.table} AS SELECT {columns} "
                f"FROM {subquery(query)} {oldest}"
            )
            version = ObservedTable(_ROWS, None, ScanRequest()).content_version(session)
            is_same = salt.like(baseline.data_version, version) == baseline.data_version
    try:
        yield _ROWS if is_same else None
    finally:
        with suppress(WarehouseError):
            session.execute(f"DROP TABLE IF EXISTS {_ROWS.sql}")
