"""Questions about past runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Select, and_, func, or_, select, true

from rocky_engine.errors import RockyError
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import (
    Execution,
    ModelStatus,
    Recipe,
    RunRecord,
    RunStatus,
    Trigger,
)
from rocky_engine.state.statements import IN_PRODUCTION, WORKED, of_model, storable
from rocky_engine.state.store import Store
from rocky_engine.state.tables import dag_snapshots, executions, recipes, runs

R = TypeVar("R", RunRecord, Execution)

LATEST = "latest"

_IDS_PER_QUERY = 500
_WORKED = or_(runs.c.status.is_(None), runs.c.status.in_(WORKED))
_RESUMABLE_AMONG = 100
_HAS_TABLE = executions.c.status.in_([ModelStatus.SUCCESS, ModelStatus.SKIPPED])


def _has_no(*path: str) -> ColumnElement[bool]:
    """Whether a run's request leaves this out."""
    missing: ColumnElement[bool] = runs.c.request[path].as_string().is_(None)
    return missing


# A deferred run that is not redirected writes a developer's own schemas, so it says nothing of
# production. One of version 0.1, which recorded no warehouse, may have written production's.
_NOT_DEFERRED = or_(
    _has_no("options", "defer"),
    and_(*(_has_no("options", selection) for selection in ("models", "select", "exclude"))),
    _has_no("warehouse"),
)


@dataclass(frozen=True)
class LedgerEntry:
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

    def finished_runs(
        self, limit: int, since: datetime | None = None, trigger: Trigger | None = None
    ) -> list[RunRecord]:
        same = [runs.c.trigger == trigger] if trigger else []
        return self._runs(runs.c.status.is_not(None), _started(since), *same, limit=limit)

    def unfinished_runs(self, limit: int, since: datetime | None = None) -> list[RunRecord]:
        """Runs that are still going on, or that died before they could say how they ended."""
        # The index is on the time: one on the status would lure the other look-ups into a sort.
        unfinished = (runs.c.finished_at.is_(None), runs.c.status.is_(None))
        return self._runs(*unfinished, _started(since), limit=limit)

    def is_superseded(self, run: RunRecord) -> bool:
        """Whether a later run of the same pipeline succeeded."""
        own_row = select(runs.c.id).where(runs.c.run_id == run.run_id).scalar_subquery()
        later = (runs.c.id > own_row.correlate(None), runs.c.pipeline == run.pipeline)
        return bool(self._runs(*later, runs.c.status == RunStatus.SUCCESS, limit=1))

    def runs_named(self, run_id: str) -> list[RunRecord]:
        """The run with this id, or every run that the Dagster run with this id started."""
        return self._runs(or_(runs.c.run_id == run_id, runs.c.dagster_run_id == run_id))

    def require_run(self, target: str, *, production_only: bool = False) -> RunRecord:
        """The run with this id, or for `latest` the newest one that set to work and ended.

        `production_only` narrows `latest`. A run that is named is found whatever it wrote to.
        """
        if target == LATEST:
            scope = [IN_PRODUCTION] if production_only else []
            found = self._runs(runs.c.status.in_(WORKED), *scope, limit=1)
            missing = f"no {'production ' if production_only else ''}runs recorded yet"
            hint = "`rocky run` records one"
        else:
            found = self._runs(runs.c.run_id == storable(target))
            missing = f"no run with id '{target}' in the state store"
            hint = "`rocky history --output json` has the recent runs' ids in full"
        if not found:
            raise RockyError(missing, hint=hint)
        return found[0]

    def newest_production_run(self, pipeline: str | None = None) -> RunRecord | None:
        same = [runs.c.pipeline == pipeline] if pipeline else []
        found = self._runs(IN_PRODUCTION, _NOT_DEFERRED, runs.c.status.in_(WORKED), *same, limit=1)
        return next(iter(found), None)

    def newest_attempt(self) -> RunRecord | None:
        """The newest run that set to work, whether or not it ended."""
        return next(iter(self._runs(_WORKED, limit=1)), None)

    def newest_resumable(self, pipeline: str | None) -> RunRecord | None:
        """The same, among the runs that recorded what they were asked to do."""
        same = [runs.c.pipeline == pipeline] if pipeline else []
        recent = self._runs(_WORKED, *same, limit=_RESUMABLE_AMONG)
        return next((run for run in recent if run.request), None)

    def runs_with_key(self, key: str, since: datetime) -> list[RunRecord]:
        return self._runs(runs.c.idempotency_key == key, runs.c.started_at >= since)

    def executions_of(self, run_id: str) -> list[Execution]:
        """In the order in which they finished."""
        return [entry.execution for entry in reversed(self._entries(runs.c.run_id == run_id))]

    def production_table(
        self, model: str, run_ids: Iterable[str] | None = None
    ) -> LedgerEntry | None:
        """The newest record of the model's table: from these runs, else from a successful one."""
        succeeded = (runs.c.status == RunStatus.SUCCESS) & _NOT_DEFERRED
        among = succeeded if run_ids is None else runs.c.run_id.in_(run_ids)
        return self._newest(of_model(model), IN_PRODUCTION, _HAS_TABLE, among)

    def last_published(
        self, model: str, table: TableName, *, by_run: bool = False
    ) -> LedgerEntry | None:
        """Production's newest build or skip of the model in this table, however its run ended.

        `by_run` passes over `rocky seed`, which records no request.
        """
        asked = ~_has_no("pipeline") if by_run else true()
        columns = (executions.c.table_schema, executions.c.table_name)
        here = (
            func.lower(c) == func.lower(n) for c, n in zip(columns, table.parts[1:], strict=True)
        )
        return self._newest(of_model(model), IN_PRODUCTION, _HAS_TABLE, asked, *here)

    def production_schemas(self) -> list[tuple[str, str, str]]:
        """Every warehouse, catalog and schema in which a production run has left a table."""
        place = (executions.c.warehouse, executions.c.table_catalog, executions.c.table_schema)
        where = (IN_PRODUCTION, _NOT_DEFERRED, _HAS_TABLE)
        query = select(*place).join_from(executions, runs).where(*where)
        with self._store.transaction() as connection:
            return [(row[0], row[1], row[2]) for row in connection.execute(query.distinct())]

    def last_execution(self, model: str, target: str | None) -> LedgerEntry | None:
        """The last decision about a model in production, or in a development target."""
        where = IN_PRODUCTION if target is None else runs.c.target == target
        return self._newest(of_model(model), where)

    def build(self, build_id: str) -> LedgerEntry | None:
        built = executions.c.status == ModelStatus.SUCCESS
        return self._newest(executions.c.build_id == build_id, built)

    def builds(self, build_ids: Iterable[str]) -> dict[str, LedgerEntry]:
        """Those of these builds that are on record, by id."""
        wanted, built = sorted(build_ids), executions.c.status == ModelStatus.SUCCESS
        return {
            str(entry.execution.build_id): entry
            for start in range(0, len(wanted), _IDS_PER_QUERY)
            for entry in self._entries(
                executions.c.build_id.in_(wanted[start : start + _IDS_PER_QUERY]), built
            )
        }

    def model_entries(
        self,
        model: str,
        statuses: Iterable[ModelStatus],
        limit: int,
        since: datetime | None = None,
        before: datetime | None = None,
    ) -> list[LedgerEntry]:
        """What runs of any scope did with one model."""
        when = [_started(since), *([executions.c.started_at < before] if before else [])]
        return self._entries(of_model(model), executions.c.status.in_(statuses), *when, limit=limit)

    def recipe_entries(self, recipe_hash: str, since: datetime | None = None) -> list[LedgerEntry]:
        """Every execution of one program. A skip executes nothing."""
        same = executions.c.recipe_hash == storable(recipe_hash)
        return self._entries(same, executions.c.status != ModelStatus.SKIPPED, _started(since))

    def recipe(self, recipe_hash: str) -> Recipe | None:
        query = select(recipes.c.recipe).where(recipes.c.recipe_hash == recipe_hash)
        with self._store.transaction() as connection:
            stored = connection.scalar(query)
            return None if stored is None else Recipe.model_validate(stored)

    def parents_at(self, pipeline: str, moment: datetime) -> dict[str, list[str]]:
        """Each model's stored parents, as production last recorded them by then."""
        query = (
            select(dag_snapshots.c.parents)
            .where(dag_snapshots.c.pipeline == pipeline, dag_snapshots.c.taken_at <= moment)
            .order_by(dag_snapshots.c.id.desc())
            .limit(1)
        )
        with self._store.transaction() as connection:
            return TypeAdapter(dict[str, list[str]]).validate_python(connection.scalar(query) or {})

    def _runs(self, *where: ColumnElement[bool], limit: int | None = None) -> list[RunRecord]:
        query = select(runs).where(*where).order_by(runs.c.id.desc()).limit(limit)
        return [run for _, run in self._records(query, RunRecord)]

    def _newest(self, *where: ColumnElement[bool]) -> LedgerEntry | None:
        return next(iter(self._entries(*where, limit=1)), None)

    def _entries(self, *where: ColumnElement[bool], limit: int | None = None) -> list[LedgerEntry]:
        order = (executions.c.run.desc(), executions.c.id.desc())
        query = select(executions).join(runs).where(*where).order_by(*order).limit(limit)
        records = self._records(query, Execution)
        self._load_runs({row["run"] for row, _ in records})
        # A sweep may have removed a run since its executions were read.
        return [
            LedgerEntry(run, execution)
            for row, execution in records
            if (run := self._runs_by_row.get(row["run"]))
        ]

    def _load_runs(self, row_ids: set[int]) -> None:
        wanted = sorted(row_ids - self._runs_by_row.keys())
        for start in range(0, len(wanted), _IDS_PER_QUERY):
            query = select(runs).where(runs.c.id.in_(wanted[start : start + _IDS_PER_QUERY]))
            self._runs_by_row |= {row["id"]: run for row, run in self._records(query, RunRecord)}

    def _records(self, query: Select[Any], kind: type[R]) -> list[tuple[dict[str, Any], R]]:
        """Decoded inside the transaction, which reports a damaged row as a corrupt store."""
        with self._store.transaction() as connection:
            rows = map(dict, connection.execute(query).mappings().all())
            return [(row, kind.model_validate(row)) for row in rows]


def _started(since: datetime | None) -> ColumnElement[bool]:
    return true() if since is None else runs.c.started_at >= since
