"""Updates the rows whose key is there, adds the others, and deletes none."""

from functools import partial

from rocky_engine.adapters.interface import FRESH, KEPT, Session
from rocky_engine.errors import BuildError
from rocky_engine.model.strategy import Merge
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import TableName, fold
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.statements import ChangeRows, Changes, Create, Stager


def create(job: Job, strategy: Merge, dialect: Dialect) -> Create:
    return Create(job.query, check=partial(_check, strategy))


def update(session: Session, job: Job, strategy: Merge, staged: Stager) -> Changes:
    stage, key, quote = staged(job.query), strategy.unique_key, session.dialect.quote
    staging.align_columns(session, job.table, stage, key=key)
    columns = _check(strategy, session, stage)
    table = f"{session.dialect.table(job.table)} AS {KEPT}"
    matched = f"{session.dialect.table(stage)} AS {FRESH} ON {session.same_key(stage, key)}"
    chosen = columns if strategy.update_columns is None else strategy.update_columns
    unchanged = {*map(fold, key), *job.frozen_columns}
    updated = [column for column in chosen if fold(column) not in unchanged]
    repeat = staging.first_repeat(session.dialect, (quote(FRESH, column) for column in key))
    if updated and session.execute(f"SELECT 1 FROM {table} JOIN {matched} {repeat}"):
        # As after a change of key: the update would turn those rows into copies of each other.
        raise BuildError(
            f"{job.table.short} already has several rows for one value of {', '.join(key)}",
            hint="set `unique_key` back, or remove the repeated rows from the table",
        )
    assignments = ", ".join(f"{quote(c)} = {quote(FRESH, c)}" for c in updated)
    on_match = f"WHEN MATCHED THEN UPDATE SET {assignments} " if updated else ""
    sql = (
        f"MERGE INTO {table} USING {matched} {on_match}"
        f"WHEN NOT MATCHED THEN INSERT ({', '.join(map(quote, columns))}) "
        f"VALUES ({', '.join(quote(FRESH, column) for column in columns)})"
    )
    yield ChangeRows(sql, stage)


def _check(strategy: Merge, session: Session, rows: TableName) -> list[str]:
    """Return the names of the query's columns. Raises unless its rows can be merged."""
    named = (*strategy.unique_key, *(strategy.update_columns or ()))
    columns = staging.require_columns(session, rows, named)
    staging.require_unique(session, rows, strategy.unique_key)
    return [column.name for column in columns.values()]
