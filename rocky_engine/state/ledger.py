"""Questions about past runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, or_, select

from rocky_engine.errors import RockyError
from rocky_engine.sql.names import TableName, fold
from rocky_engine.state.records import Execution, ModelStatus, RunRecord, RunScope, RunStatus
from rocky_engine.state.store import Store
from rocky_engine.state.tables import executions, runs

R = TypeVar("R", RunRecord, Execution)

LATEST = "latest"

_PRODUCTION = runs.c.scope == RunScope.PRODUCTION
_WORKED = [RunStatus.SUCCESS, RunStatus.PARTIAL_FAILURE, RunStatus.FAILURE]
_HAS_TABLE = executions.c.status.in_([ModelStatus.SUCCESS, ModelStatus.SKIPPED])


@dataclass(frozen=True)
class Entry:
    """An execution, with the run that it belongs to."""

    run: RunRecord
    execution: Execution

    @property
    def table(self) -> TableName:
        return self.execution.table


class Ledger:
    """Lists are newest first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._runs_by_row: dict[int, RunRecord] = {}

    def finished_runs(self, limit: int) -> list[RunRecord]:
        return self._runs(runs.c.status.is_not(None), limit=limit)

    def unfinished_runs(self, limit: int) -> list[RunRecord]:
        """Runs that are still going on, or that died before they could say how they ended."""
        return self._runs(runs.c.status.is_(None), limit=limit)

    def runs_named(self, run_id: str) -> list[RunRecord]:
        """The run with this id, or every run that the Dagster run with this id started."""
        return self._runs(or_(runs.c.run_id == run_id, runs.c.dagster_run_id == run_id))

    def require_run(self, target: str, *, production_only: bool = False) -> RunRecord:
        """The run with this id, or for `latest` the newest one that set to work and ended.

        `production_only` narrows `latest`. A run that is named is found whatever it wrote to.
        """
        if target == LATEST:
            scope = [_PRODUCTION] if production_only else []
            found = self._runs(runs.c.status.in_(_WORKED), *scope, limit=1)
            missing = f"no {'production ' if production_only else ''}runs recorded yet"
            hint = "`rocky run` records one"
        else:
            found = self._runs(runs.c.run_id == target)
            missing = f"no run with id '{target}' in the state store"
            hint = "`rocky history` lists the recent runs"
        if not found:
            raise RockyError(missing, hint=hint)
        return found[0]

    def newest_production_run(self, pipeline: str | None = None) -> RunRecord | None:
        same = [runs.c.pipeline == pipeline] if pipeline else []
        return next(iter(self._runs(_PRODUCTION, runs.c.status.in_(_WORKED), *same, limit=1)), None)

    def newest_attempt(self, pipeline: str | None = None) -> RunRecord | None:
        """The newest run that set to work, whether or not it ended."""
        worked = or_(runs.c.status.is_(None), runs.c.status.in_(_WORKED))
        same = [runs.c.pipeline == pipeline] if pipeline else []
        return next(iter(self._runs(worked, *same, limit=1)), None)

    def runs_with_key(self, key: str, since: datetime) -> list[RunRecord]:
        return self._runs(runs.c.idempotency_key == key, runs.c.started_at >= since)

    def executions_of(self, run_id: str) -> list[Execution]:
        """In the order in which they finished."""
        return [entry.execution for entry in reversed(self._entries(runs.c.run_id == run_id))]

    def production_table(self, model: str, run_ids: Iterable[str] | None = None) -> Entry | None:
        """The newest record of the model's table: from these runs, else from a successful one."""
        among = (
            runs.c.status == RunStatus.SUCCESS if run_ids is None else runs.c.run_id.in_(run_ids)
        )
        return self._newest(executions.c.model_key == fold(model), _PRODUCTION, _HAS_TABLE, among)

    def last_execution(self, model: str, target: str | None) -> Entry | None:
        """The last decision about a model in production, or in a development target."""
        where = _PRODUCTION if target is None else runs.c.target == target
        return self._newest(executions.c.model_key == fold(model), where)

    def build(self, build_id: str) -> Entry | None:
        built = executions.c.status == ModelStatus.SUCCESS
        return self._newest(executions.c.build_id == build_id, built)

    def _runs(self, *where: ColumnElement[bool], limit: int | None = None) -> list[RunRecord]:
        query = select(runs).where(*where).order_by(runs.c.id.desc()).limit(limit)
        return [run for _, run in self._records(query, RunRecord)]

    def _newest(self, *where: ColumnElement[bool]) -> Entry | None:
        return next(iter(self._entries(*where, limit=1)), None)

    def _entries(self, *where: ColumnElement[bool], limit: int | None = None) -> list[Entry]:
        order = (executions.c.run.desc(), executions.c.id.desc())
        query = select(executions).join(runs).where(*where).order_by(*order).limit(limit)
        records = self._records(query, Execution)
        return [Entry(self._run(row["run"]), execution) for row, execution in records]

    def _run(self, row_id: int) -> RunRecord:
        if row_id not in self._runs_by_row:
            [self._runs_by_row[row_id]] = self._runs(runs.c.id == row_id)
        return self._runs_by_row[row_id]

    def _records(self, query: Select[Any], kind: type[R]) -> list[tuple[dict[str, Any], R]]:
        """Decoded inside the transaction, which reports a damaged row as a corrupt store."""
        with self._store.transaction() as connection:
            rows = map(dict, connection.execute(query).mappings().all())
            return [(row, kind.model_validate(row)) for row in rows]
