"""Writes one run into the store while it goes on."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, select

from rocky_engine.errors import StateError
from rocky_engine.sql.names import fold
from rocky_engine.state import tables
from rocky_engine.state.baselines import save_histories
from rocky_engine.state.evidence import TableHistory
from rocky_engine.state.records import (
    BudgetBreach,
    Execution,
    Quality,
    Recipe,
    RunRecord,
    RunStatus,
)
from rocky_engine.state.statements import put_rows
from rocky_engine.state.store import Store

# Records are committed in groups. A kill loses at most this much, which costs only a rebuild:
# the tables concerned carry stamps that no baseline matches.
FLUSH_SECONDS = 0.25

# A failed check's sample holds the user's rows, so it is never stored.
_CHECK_SAMPLES = {"checks": {"__all__": {"sample"}}}


def run_id_at(moment: datetime) -> str:
    return f"run-{moment:%Y%m%d-%H%M%S}-{moment.microsecond // 1000:03d}"


class Journal:
    def __init__(self, store: Store, run: RunRecord) -> None:
        """Write the marker that the run has started."""
        self._store = store
        self._executions: list[Execution] = []
        self._recipes: dict[str, Recipe] = {}
        self._snapshots: list[dict[str, Any]] = []
        self._histories: dict[str, TableHistory] = {}
        self._flushed_at = time.monotonic()
        runs = tables.runs
        with store.transaction() as connection:
            self.run_id, moment = run.run_id, run.started_at
            while connection.scalar(select(runs.c.id).where(runs.c.run_id == self.run_id)):
                moment += timedelta(milliseconds=1)
                self.run_id = run_id_at(moment)
            row = run.model_dump() | {"run_id": self.run_id}
            self._run = connection.scalar(runs.insert().returning(runs.c.id), row)

    def add(self, execution: Execution, recipe: Recipe | None, quality: Quality | None) -> None:
        self._executions.append(execution)
        if quality:
            of = {"model_key": fold(execution.model_name), "taken_at": execution.finished_at}
            self._snapshots.append(quality.model_dump() | of | {"run_id": self.run_id})
        if recipe:
            self._recipes[execution.recipe_hash] = recipe

    def remember(self, table_key: str, history: TableHistory) -> None:
        self._histories[table_key] = history

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_at >= FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not self._executions and not self._histories:
            return
        with self._store.transaction() as connection:
            self._require_own_run(connection)
            if self._executions:
                connection.execute(tables.executions.insert(), [*map(self._row, self._executions)])
            recipes = [
                {"recipe_hash": key, "recipe": vars(recipe)}
                for key, recipe in self._recipes.items()
            ]
            put_rows(connection, tables.recipes, recipes)
            if self._snapshots:
                connection.execute(tables.quality_snapshots.insert(), self._snapshots)
            save_histories(connection, self._histories)
        self._executions, self._snapshots, self._recipes, self._histories = [], [], {}, {}
        self._flushed_at = time.monotonic()

    def finish(self, status: RunStatus, breaches: Sequence[BudgetBreach]) -> None:
        self.flush()
        with self._store.transaction() as connection:
            self._require_own_run(connection)
            update = tables.runs.update().where(tables.runs.c.id == self._run)
            connection.execute(
                update.values(
                    status=status,
                    finished_at=datetime.now(UTC),
                    budget_breaches=[breach.model_dump() for breach in breaches],
                )
            )

    def _require_own_run(self, connection: Connection) -> None:
        """Raise if an import replaced the store, as it can after a lost connection."""
        runs = tables.runs
        if connection.scalar(select(runs.c.run_id).where(runs.c.id == self._run)) != self.run_id:
            raise StateError(
                f"the state store {self._store.address} no longer has the record of this run",
                hint="it was replaced during the run; run again",
            )

    def _row(self, execution: Execution) -> dict[str, Any]:
        return execution.model_dump(mode="json", exclude=_CHECK_SAMPLES) | {
            "run": self._run,
            "model_key": fold(execution.model_name),
            "started_at": execution.started_at,
            "finished_at": execution.finished_at,
        }
