"""Replaces a table or a view with the query as it is."""

from rocky_engine.model.strategy import Strategy
from rocky_engine.sql.dialects import Dialect
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.statements import Create


def create(job: Job, strategy: Strategy, dialect: Dialect) -> Create:
    assert strategy.relation, "an ephemeral model is never built"
    return Create(job.query, strategy.relation)
