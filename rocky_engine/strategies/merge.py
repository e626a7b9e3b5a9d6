"""Strategies that replace rows by a key. The same input twice leaves the same table."""

from rocky_engine.errors import BuildError
from rocky_engine.project.strategy import DeleteInsert, Merge
from rocky_engine.sql.names import fold, quote
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import Job, Written
from rocky_engine.warehouse.interface import Session


def merge(session: Session, job: Job, strategy: Merge) -> Written:
    """Update the rows whose key is there, add the others, and delete none."""
    key, named = strategy.unique_key, (*strategy.unique_key, *(strategy.update_columns or ()))
    if job.starts_afresh:
        session.replace_table(job.table, job.query, job.existing)
        staging.require_columns(session, job.table, named)
        staging.require_unique(session, job.table, key)
        return Written()
    with session.staged(job.query) as stage:
        staging.align_columns(session, job.table, stage, add_new=False, key=key)
        columns = staging.require_columns(session, stage, named)
        staging.require_unique(session, stage, key)
        chosen = columns if strategy.update_columns is None else strategy.update_columns
        updated = [column for column in chosen if fold(column) not in map(fold, key)]
        assignments = ", ".join(f"{quote(c)} = {quote('new', c)}" for c in updated)
        on_match = f"UPDATE SET {assignments}" if updated else "DO NOTHING"
        [(written,)] = session.execute(
            f"MERGE INTO {job.table.sql} AS old USING {stage.sql} AS new "
            f"ON {staging.matching(key, 'old', 'new')} "
            f"WHEN MATCHED THEN {on_match} WHEN NOT MATCHED THEN INSERT BY NAME"
        )
        rows = session.scan(stage).rows
        if written > rows:
            # As after a change of key: the update would turn those rows into copies of each other.
            raise BuildError(
                f"{job.table.short} already has several rows for one value of {', '.join(key)}",
                hint="run with --full-refresh to rebuild the table",
            )
        return Written(rows, kept_rows=True)


def delete_insert(session: Session, job: Job, strategy: DeleteInsert) -> Written:
    """Replace each partition that the query has rows for."""
    if job.starts_afresh:
        session.replace_table(job.table, job.query, job.existing)
        staging.require_columns(session, job.table, strategy.partition_by)
        return Written()
    with session.staged(job.query) as stage:
        staging.align_columns(session, job.table, stage, add_new=False, key=strategy.partition_by)
        staging.require_columns(session, stage, strategy.partition_by)
        staging.delete_matching(session, job.table, stage, strategy.partition_by)
        return Written(staging.insert(session, job.table, stage), kept_rows=True)
