"""Adds the rows that are newer than the table's own newest.

The bound comes from the table, never from the state store, so neither lost state nor a crash can
make a row arrive twice.
"""

from rocky_engine.errors import BuildError, did_you_mean
from rocky_engine.project.strategy import Incremental
from rocky_engine.sql.names import fold, literal, quote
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
        _require_timestamp(session, job, strategy, "the query")
        if strategy.unique_key:
            staging.require_unique(session, job.table, strategy.unique_key)
        return Written()

    # Without a key, only the output's timestamp can keep a row from arriving twice.
    if not strategy.unique_key or predicate not in job.query:
        query = f"SELECT * FROM {subquery(query)} WHERE {column} > {bound}"
    with session.staged(query) as stage:
        add_new = strategy.on_schema_change == "append_new_columns"
        staging.align_columns(session, job.table, stage, add_new)
        if strategy.unique_key:
            staging.require_unique(session, stage, strategy.unique_key)
            staging.delete_matching(session, job.table, stage, strategy.unique_key)
        elif strategy.lookback:
            session.execute(f"DELETE FROM {job.table.sql} WHERE {column} > {bound}")
        return Written(staging.insert(session, job.table, stage), kept_rows=True)


def _bound(session: Session, job: Job, strategy: Incremental) -> str | None:
    """The bound as a typed literal, or None when the table is empty."""
    _require_timestamp(session, job, strategy, f"the table {job.table.short}")
    bound = f"max({quote(strategy.timestamp_column)})"
    if strategy.lookback:
        bound += f" - INTERVAL {literal(strategy.lookback)}"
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


def _require_timestamp(session: Session, job: Job, strategy: Incremental, where: str) -> None:
    names = [column.name for column in session.columns(job.table)]
    if fold(strategy.timestamp_column) not in map(fold, names):
        otherwise = "select it in the query; if the table is older, run with --full-refresh"
        raise BuildError(
            f"{where} has no timestamp_column '{strategy.timestamp_column}'",
            hint=did_you_mean(strategy.timestamp_column, names, otherwise),
        )
