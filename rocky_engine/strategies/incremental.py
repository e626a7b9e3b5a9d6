"""Adds the rows that are newer than the table's own newest.

The bound comes from the table, never from the state store, so neither lost state nor a crash can
make a row arrive twice.
"""

from rocky_engine.errors import BuildError
from rocky_engine.project.strategy import Incremental
from rocky_engine.sql.names import literal, quote
from rocky_engine.sql.placeholders import with_bound
from rocky_engine.sql.rewrite import subquery
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import Job, Written
from rocky_engine.warehouse.interface import Session


def write(session: Session, job: Job, strategy: Incremental) -> Written:
    column, predicate = quote(strategy.timestamp_column), str(job.filter_predicate)
    bound = None if job.starts_afresh else _bound(session, job, strategy)
    query = with_bound(job.query, predicate, bound)
    if bound is None:
        session.replace_table(job.table, query, job.existing)
        staging.require_columns(
            session, job.table, [strategy.timestamp_column, *strategy.unique_key]
        )
        # A lookback that does not suit the column's type should fail now, not on the next run.
        session.execute(
            f"SELECT {_bound_expression(strategy)} IS NULL FROM {job.table.sql} WHERE false"
        )
        if strategy.unique_key:
            staging.require_unique(session, job.table, strategy.unique_key)
        return Written()

    # Without a key, only the output's timestamp can keep a row from arriving twice.
    if not strategy.unique_key or predicate not in job.query:
        query = f"SELECT * FROM {subquery(query)} WHERE {column} > {bound}"
    with session.staged(query) as stage:
        add_new = strategy.on_schema_change == "append_new_columns"
        staging.align_columns(session, job.table, stage, add_new, key=strategy.unique_key)
        if strategy.unique_key:
            staging.require_unique(session, stage, strategy.unique_key)
            staging.delete_matching(session, job.table, stage, strategy.unique_key)
        elif strategy.lookback:
            session.execute(f"DELETE FROM {job.table.sql} WHERE {column} > {bound}")
        rows = staging.insert(session, job.table, stage)
    # If the newest rows went, the bound fell, and the next build looks further back than this one.
    [(settled,)] = session.execute(f"SELECT {_bound(session, job, strategy) or 'NULL'} >= {bound}")
    return Written(rows, kept_rows=True, settled=bool(settled))


def _bound(session: Session, job: Job, strategy: Incremental) -> str | None:
    """The bound as a typed literal, or None when the table is empty."""
    staging.require_columns(session, job.table, [strategy.timestamp_column, *strategy.unique_key])
    bound = _bound_expression(strategy)
    [(rows, value, type_name)] = session.execute(
        f"SELECT count(*), CAST({bound} AS VARCHAR), typeof({bound}) FROM {job.table.sql}"
    )
    if rows and value is None:
        raise BuildError(
            f"{job.table.short} has {rows} rows, but {strategy.timestamp_column} is NULL in all "
            "of them, so new rows cannot be told from old ones",
            hint="give the column values and run with --full-refresh",
        )
    return f"CAST({literal(value)} AS {type_name})" if rows else None


def _bound_expression(strategy: Incremental) -> str:
    newest = f"max({quote(strategy.timestamp_column)})"
    return f"{newest} - INTERVAL {literal(strategy.lookback)}" if strategy.lookback else newest
