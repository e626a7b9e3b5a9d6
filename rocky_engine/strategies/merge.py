"""Strategies that replace rows by a key. The same input twice leaves the same table."""

from rocky_engine.adapters.interface import FRESH, KEPT, Session
from rocky_engine.errors import BuildError
from rocky_engine.model.strategy import DeleteInsert, Merge
from rocky_engine.sql.names import fold
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import Job, Written


def merge(session: Session, job: Job, strategy: Merge) -> Written:
    """Update the rows whose key is there, add the others, and delete none."""
    key, named = strategy.unique_key, (*strategy.unique_key, *(strategy.update_columns or ()))
    if job.starts_afresh:
        with session.replacing(job.table, job.query, job.existing) as new:
            staging.require_columns(session, new, named)
            staging.require_unique(session, new, key)
        return Written()
    quote, table = session.dialect.quote, f"{session.dialect.table(job.table)} AS {KEPT}"
    with session.staged(job.query) as stage:
        staging.align_columns(session, job.table, stage, add_new=False, key=key)
        columns = staging.require_columns(session, stage, named).names
        staging.require_unique(session, stage, key)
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
        session.change(
            job.table,
            f"MERGE INTO {table} USING {matched} {on_match}"
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(map(quote, columns))}) "
            f"VALUES ({', '.join(quote(FRESH, column) for column in columns)})",
        )
        return Written(session.scan(stage).rows)


def delete_insert(session: Session, job: Job, strategy: DeleteInsert) -> Written:
    """Replace each partition that the query has rows for."""
    key = strategy.partition_by
    if job.starts_afresh:
        with session.replacing(job.table, job.query, job.existing) as new:
            staging.require_columns(session, new, key)
        return Written()
    with session.staged(job.query) as stage:
        staging.align_columns(session, job.table, stage, add_new=False, key=key)
        staging.require_columns(session, stage, key)
        return Written(session.replace_rows(job.table, stage, key))
