"""Replaces all rows for each value of some columns that the query has rows for."""

from functools import partial

from rocky_engine.adapters.interface import Session
from rocky_engine.model.strategy import DeleteInsert
from rocky_engine.sql.dialects import Dialect
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.statements import Changes, Create, ReplaceRows, Stager


def create(job: Job, strategy: DeleteInsert, dialect: Dialect) -> Create:
    return Create(job.query, check=partial(staging.require_columns, names=strategy.key))


def update(session: Session, job: Job, strategy: DeleteInsert, staged: Stager) -> Changes:
    stage = staged(job.query)
    staging.align_columns(session, job.table, stage, key=strategy.key)
    staging.require_columns(session, stage, strategy.key)
    yield ReplaceRows(stage, strategy.key)
