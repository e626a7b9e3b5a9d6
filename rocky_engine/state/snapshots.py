"""Snapshots of a model's quality and of a pipeline's graph. They are swept apart from runs."""

from datetime import UTC, datetime

from sqlalchemy import select

from rocky_engine.state.records import Quality
from rocky_engine.state.statements import of_model
from rocky_engine.state.store import Store
from rocky_engine.state.tables import dag_snapshots, quality_snapshots


class QualitySnapshot(Quality):
    run_id: str
    taken_at: datetime


def quality_history(
    store: Store, model: str, limit: int, until: datetime | None = None
) -> list[QualitySnapshot]:
    """Return a model's quality snapshots, newest first."""
    table = quality_snapshots
    query = select(table).where(of_model(model, table)).order_by(table.c.id.desc())
    if until:
        query = query.where(table.c.taken_at <= until)
    return store.records(query.limit(limit), QualitySnapshot)


def record_graph(store: Store, pipeline: str, parents: dict[str, list[str]]) -> None:
    """Add a snapshot, unless the newest one says the same."""
    table = dag_snapshots
    newest = select(table.c.parents).where(table.c.pipeline == pipeline).order_by(table.c.id.desc())
    with store.transaction() as connection:
        if connection.scalar(newest.limit(1)) != parents:
            row = {"pipeline": pipeline, "taken_at": datetime.now(UTC), "parents": parents}
            connection.execute(table.insert(), row)
