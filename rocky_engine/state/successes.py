"""When production last built all of a pipeline."""

from datetime import datetime

from sqlalchemy import ColumnElement, and_, case, func, select

from rocky_engine.documents import Value
from rocky_engine.sql.names import fold
from rocky_engine.state.columns import json_text
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import RunStatus
from rocky_engine.state.statements import IN_PRODUCTION
from rocky_engine.state.store import Store
from rocky_engine.state.tables import executions, runs

_SUCCEEDED = runs.c.status == RunStatus.SUCCESS


class Success(Value):
    started_at: datetime
    finished_at: datetime


def newest_success(store: Store, pipeline: str) -> Success | None:
    """Return when production last built the whole pipeline, in one run or one Dagster run."""
    in_production = and_(
        runs.c.pipeline == pipeline,
        IN_PRODUCTION,
        # All the models of another directory are not all of the pipeline.
        json_text(runs.c.request, "models_dir").is_(None),
    )
    query = (
        select(runs.c.started_at, runs.c.finished_at)
        .where(in_production, _SUCCEEDED, runs.c.whole_pipeline)
        .order_by(runs.c.finished_at.desc().nulls_last(), runs.c.id.desc())
        .limit(1)
    )
    whole = next(iter(store.records(query, Success)), None)
    return _newest_in_steps(store, pipeline, in_production, whole) or whole


def _newest_in_steps(
    store: Store, pipeline: str, in_production: ColumnElement[bool], newer_than: Success | None
) -> Success | None:
    """Return the newest Dagster run whose steps all succeeded and together covered every model."""
    finished_at = func.max(runs.c.finished_at)
    candidates = (
        select(runs.c.dagster_run_id, func.min(runs.c.started_at), finished_at)
        .where(in_production, runs.c.dagster_run_id.is_not(None))
        .group_by(runs.c.dagster_run_id)
        .having(func.count() > 1, func.count() == func.count(case((_SUCCEEDED, 1))))
        .order_by(finished_at.desc().nulls_last(), runs.c.dagster_run_id)
    )
    if newer_than:
        candidates = candidates.having(finished_at > newer_than.finished_at)
    with store.transaction() as connection:
        found = connection.execute(candidates).all()
    for dagster_run_id, started, finished in found:
        # The graph of that day, so that a model added since does not undo an old success.
        models = set(map(fold, Ledger(store).parents_at(pipeline, finished)))
        steps = select(runs.c.id).where(in_production, runs.c.dagster_run_id == dagster_run_id)
        done = select(executions.c.model_key).where(executions.c.run.in_(steps))
        with store.transaction() as connection:
            if models and models <= set(connection.scalars(done)):
                return Success(started_at=started, finished_at=finished)
    return None
