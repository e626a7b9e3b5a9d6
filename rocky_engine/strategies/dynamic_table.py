"""Leaves the query with a warehouse that keeps its result fresh."""

from rocky_engine.model.strategy import DynamicTable
from rocky_engine.sql.dialects import Dialect
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.statements import Create


def create(job: Job, strategy: DynamicTable, dialect: Dialect) -> Create:
    return Create(job.query, "dynamic table", target_lag=strategy.target_lag)
