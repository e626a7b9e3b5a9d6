"""Reads what was added to the ledger since a reader last looked."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from sqlalchemy import Column, ColumnElement, and_, exists, or_, select

from rocky_engine.documents import Value
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import Execution, ModelStatus, RunRecord, RunScope
from rocky_engine.state.snapshots import QualitySnapshot
from rocky_engine.state.statements import of_model
from rocky_engine.state.store import Store
from rocky_engine.state.tables import executions, quality_snapshots, runs


class FeedCursor(Value):
    """A reader's position in a table that grows at its end.

    A row's id means nothing in another store, and SQLite reuses it after a sweep. So the id is
    trusted only while that row still has the time `at`. Otherwise the reader goes by time.
    """

    row: int
    at: datetime
    newest: datetime  # rows are not quite in the order of their times

    @classmethod
    def now(cls) -> Self:
        moment = datetime.now(UTC)
        return cls(row=0, at=moment, newest=moment)

    def moved(self, row: int, at: datetime) -> "FeedCursor":
        return FeedCursor(row=row, at=at, newest=max(at, self.newest))


@dataclass(frozen=True)
class Deployment:
    """A pipeline in production, or in one development target."""

    pipeline: str
    target: str | None


class Feed(Ledger):
    """The records of one deployment. Lists are oldest first."""

    def __init__(self, store: Store, deployment: Deployment) -> None:
        super().__init__(store)
        scope = RunScope.TARGET if deployment.target else RunScope.PRODUCTION
        self._ours = and_(
            runs.c.pipeline == deployment.pipeline,
            runs.c.scope == scope,
            runs.c.target.is_not_distinct_from(deployment.target),
        )

    def end_of_runs(self) -> FeedCursor:
        return self._end(runs.c.started_at)

    def end_of_snapshots(self) -> FeedCursor:
        return self._end(quality_snapshots.c.taken_at)

    def runs_after(self, cursor: FeedCursor, limit: int) -> list[tuple[FeedCursor, RunRecord]]:
        """Return the runs that started after the cursor, ended or not, each with its cursor."""
        query = select(runs).where(self._after(cursor, runs.c.started_at), self._ours)
        records = self._records(query.order_by(runs.c.id).limit(limit), RunRecord)
        return [(cursor := cursor.moved(row["id"], run.started_at), run) for row, run in records]

    def runs_among(self, run_ids: list[str]) -> list[RunRecord]:
        return self._runs(runs.c.run_id.in_(run_ids), self._ours)[::-1]

    def is_overtaken(self, run: RunRecord) -> bool:
        """Return whether the same machine has started a later run, which needed this one's lock."""
        own_row = select(runs.c.id).where(runs.c.run_id == run.run_id).scalar_subquery()
        later = runs.c.id > own_row.correlate(None)
        # A run that an idempotency key turns away is recorded without the lock, and takes no time.
        worked = or_(runs.c.finished_at.is_(None), runs.c.finished_at > runs.c.started_at)
        return bool(self._runs(later, worked, self._ours, runs.c.hostname == run.hostname, limit=1))

    def executions_after(
        self, cursor: FeedCursor, backlog_until: datetime, limit: int
    ) -> list[tuple[FeedCursor, LedgerEntry]]:
        """Return the executions after the cursor, each with its cursor.

        Of those that ended by `backlog_until`, only each model's last is returned. If that one
        failed, so is the last that did not.
        """
        column, later = executions.c, executions.alias("later")
        replaced = (
            exists()
            .select_from(later.join(runs, runs.c.id == later.c.run))
            .where(later.c.model_key == column.model_key, later.c.run > column.run, self._ours)
            .where(or_(later.c.status != ModelStatus.FAILED, column.status == ModelStatus.FAILED))
            .correlate(executions)
        )
        query = (
            select(executions)
            .join(runs)
            .where(self._after(cursor, column.finished_at), self._ours)
            .where(or_(column.finished_at > backlog_until, ~replaced))
        )
        records = self._records(query.order_by(column.id).limit(limit), Execution)
        self._load_runs({row["run"] for row, _ in records})
        return [
            (cursor := cursor.moved(row["id"], execution.finished_at), LedgerEntry(run, execution))
            for row, execution in records
            if (run := self._runs_by_row.get(row["run"]))
        ]

    def later_in_dagster(self, execution: Execution) -> list[Execution]:
        """Return the model's later executions in runs that Dagster started."""
        entries = self._entries(
            of_model(execution.model_name),
            executions.c.started_at >= execution.finished_at,
            runs.c.dagster_run_id.is_not(None),
            self._ours,
        )
        return [entry.execution for entry in reversed(entries)]

    def snapshots_after(
        self, cursor: FeedCursor, limit: int
    ) -> list[tuple[FeedCursor, str, QualitySnapshot]]:
        """Return the snapshots after the cursor, each with its cursor and model's folded name."""
        table = quality_snapshots
        ours = exists().where(runs.c.run_id == table.c.run_id, self._ours)
        query = select(table).where(self._after(cursor, table.c.taken_at), ours)
        with self._store.transaction() as connection:
            rows = connection.execute(query.order_by(table.c.id).limit(limit)).mappings()
            return [
                (
                    cursor := cursor.moved(row["id"], row["taken_at"]),
                    row["model_key"],
                    QualitySnapshot.model_validate(dict(row)),
                )
                for row in rows
            ]

    def _end(self, time: Column[Any]) -> FeedCursor:
        row = time.table.c.id
        with self._store.transaction() as connection:
            last = connection.execute(select(row, time).order_by(row.desc()).limit(1)).first()
        return FeedCursor.now().moved(*last) if last else FeedCursor.now()

    def _after(self, cursor: FeedCursor, time: Column[Any]) -> ColumnElement[bool]:
        row = time.table.c.id
        is_same_row = self._store.scalar(select(time).where(row == cursor.row)) == cursor.at
        return row > cursor.row if is_same_row else time > cursor.newest
