"""Questions about past runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Select, and_, func, or_, select, true

from rocky_engine.errors import RockyError
from rocky_engine.sql.names import TableName, fold
from rocky_engine.state.branches import Branch
from rocky_engine.state.records import (
    Execution,
    ModelStatus,
    Recipe,
    RunRecord,
    RunStatus,
    Trigger,
)
from rocky_engine.state.statements import COMPLETED, IN_PRODUCTION, of_model, storable
from rocky_engine.state.store import Store
from rocky_engine.state.tables import dag_snapshots, executions, recipes, runs

R = TypeVar("R", RunRecord, Execution)

LATEST = "latest"

_IDS_PER_QUERY = 500
_ATTEMPTED = or_(runs.c.status.is_(None), runs.c.status.in_(COMPLETED))
_RESUMABLE_AMONG = 100
_BUILT = executions.c.status == ModelStatus.SUCCESS
_HAS_TABLE = executions.c.status.in_([ModelStatus.SUCCESS, ModelStatus.SKIPPED])


def _has_no(*path: str) -> ColumnElement[bool]:
    """Return the condition that a run's request has no value at this path."""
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
    """Reads runs and their executions from a store. Lists are newest first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._runs_by_row: dict[int, RunRecord] = {}

    def finished_runs(
        self, limit: int, since: datetime | None = None, trigger: Trigger | None = None
    ) -> list[RunRecord]:
        same = [runs.c.trigger == trigger] if trigger else []
        return self._runs(runs.c.status.is_not(None), _started(since), *same, limit=limit)

    def unfinished_runs(self, limit: int, since: datetime | None = None) -> list[RunRecord]:
        """Return the runs that are still going, or that died before recording their end."""
        # The index is on `finished_at`. One on `status` would make SQLite sort other queries.
        unfinished = (runs.c.finished_at.is_(None), runs.c.status.is_(None))
        return self._runs(*unfinished, _started(since), limit=limit)

    def is_superseded(self, run: RunRecord) -> bool:
        """Return whether a later run of the same pipeline succeeded."""
        own_row = select(runs.c.id).where(runs.c.run_id == run.run_id).scalar_subquery()
        later = (runs.c.id > own_row.correlate(None), runs.c.pipeline == run.pipeline)
        return bool(self._runs(*later, runs.c.status == RunStatus.SUCCESS, limit=1))

    def runs_named(self, run_id: str) -> list[RunRecord]:
        """Return the run with this id, or every run that the Dagster run with this id started."""
        return self._runs(or_(runs.c.run_id == run_id, runs.c.dagster_run_id == run_id))

    def require_run(self, target: str, *, production_only: bool = False) -> RunRecord:
        """Return the run with this id, or for `latest` the newest completed run.

        `production_only` narrows `latest`. A run that is named is found whatever it wrote to.
        """
        if target == LATEST:
            scope = [IN_PRODUCTION] if production_only else []
            found = self._runs(runs.c.status.in_(COMPLETED), *scope, limit=1)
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
        ended = runs.c.status.in_(COMPLETED)
        return self._newest_run(IN_PRODUCTION, _NOT_DEFERRED, ended, _of_pipeline(pipeline))

    def newest_attempt(self) -> RunRecord | None:
        """Return the newest run, ended or not, that its idempotency key did not skip."""
        return self._newest_run(_ATTEMPTED)

    def newest_resumable(self, pipeline: str | None) -> RunRecord | None:
        """Return the newest attempt that recorded its request, which resuming needs."""
        recent = self._runs(_ATTEMPTED, _of_pipeline(pipeline), limit=_RESUMABLE_AMONG)
        return next((run for run in recent if run.request), None)

    def runs_with_key(self, key: str, since: datetime) -> list[RunRecord]:
        return self._runs(runs.c.idempotency_key == key, runs.c.started_at >= since)

    def last_branch_run(self, branch: Branch, pipeline: str | None = None) -> RunRecord | None:
        # Earlier runs were those of a deleted branch of the same name.
        since = _started(branch.created_at)
        return self._newest_run(_on_branch(branch.name), since, _of_pipeline(pipeline))

    def branch_catalogs(self, branch: str, server: str) -> list[str]:
        """Return the catalogs in which a branch was ever built on the server with this address."""
        on_server = executions.c.warehouse.startswith(f"{server}/", autoescape=True)
        query = select(executions.c.table_catalog).join(runs).where(_on_branch(branch), on_server)
        with self._store.transaction() as connection:
            return list(connection.scalars(query.distinct()))

    def has_model(self, model: str) -> bool:
        return self._has_execution(of_model(model))

    def was_rebuilt_after(self, execution: Execution) -> bool:
        """Return whether a later execution built the same table."""
        return self._has_execution(
            of_model(execution.model_name),
            _BUILT,
            executions.c.started_at > execution.finished_at,
            executions.c.warehouse == execution.warehouse,
            executions.c.table_schema == execution.table_schema,
            executions.c.table_name == execution.table_name,
        )

    def production_build(self, model: str, pipeline: str) -> LedgerEntry | None:
        """Return production's last successful build of the model. A skip is not a build."""
        built = (of_model(model), _BUILT, IN_PRODUCTION)
        # Pipelines may share a model's name, and a pipeline may have been renamed.
        return self._newest(*built, _of_pipeline(pipeline)) or self._newest(*built)

    def executions_of(self, run_id: str) -> list[Execution]:
        """Return a run's executions, in the order in which they finished."""
        return [entry.execution for entry in reversed(self._entries(runs.c.run_id == run_id))]

    def production_table(
        self, model: str, run_ids: Iterable[str] | None = None
    ) -> LedgerEntry | None:
        """Return production's newest build or skip of the model.

        It comes from one of `run_ids` if they are given, and otherwise from a successful run.
        """
        succeeded = (runs.c.status == RunStatus.SUCCESS) & _NOT_DEFERRED
        among = succeeded if run_ids is None else runs.c.run_id.in_(run_ids)
        return self._newest(of_model(model), IN_PRODUCTION, _HAS_TABLE, among)

    def last_published(
        self, model: str, table: TableName, *, by_run: bool = False
    ) -> LedgerEntry | None:
        """Return production's newest build or skip of the model in this table.

        It counts however its run ended. `by_run` leaves out `rocky seed`, which has no request.
        """
        asked = ~_has_no("pipeline") if by_run else true()
        columns = (executions.c.table_schema, executions.c.table_name)
        here = (
            func.lower(c) == func.lower(n) for c, n in zip(columns, table.parts[1:], strict=True)
        )
        return self._newest(of_model(model), IN_PRODUCTION, _HAS_TABLE, asked, *here)

    def in_production_after(
        self, moment: datetime, models: Iterable[str], status: ModelStatus
    ) -> LedgerEntry | None:
        """Return the newest execution with this status, of any of the models, that began later."""
        later = (executions.c.started_at > moment, executions.c.status == status)
        among = executions.c.model_key.in_([fold(storable(model)) for model in models])
        return self._newest(among, IN_PRODUCTION, _NOT_DEFERRED, *later)

    def production_schemas(self) -> list[tuple[str, str, str]]:
        """Return each warehouse, catalog and schema in which production has left a table."""
        place = (executions.c.warehouse, executions.c.table_catalog, executions.c.table_schema)
        where = (IN_PRODUCTION, _NOT_DEFERRED, _HAS_TABLE)
        query = select(*place).join_from(executions, runs).where(*where)
        with self._store.transaction() as connection:
            return [(row[0], row[1], row[2]) for row in connection.execute(query.distinct())]

    def last_execution(self, model: str, target: str | None) -> LedgerEntry | None:
        """Return the model's last execution in production, or in a development target."""
        where = IN_PRODUCTION if target is None else runs.c.target == target
        return self._newest(of_model(model), where)

    def build(self, build_id: str) -> LedgerEntry | None:
        return self._newest(executions.c.build_id == build_id, _BUILT)

    def builds(self, build_ids: Iterable[str]) -> dict[str, LedgerEntry]:
        """Return those of these builds that are on record, by id."""
        wanted = sorted(build_ids)
        return {
            str(entry.execution.build_id): entry
            for start in range(0, len(wanted), _IDS_PER_QUERY)
            for entry in self._entries(
                executions.c.build_id.in_(wanted[start : start + _IDS_PER_QUERY]), _BUILT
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
        """Return one model's executions, in runs of any scope."""
        when = [_started(since), *([executions.c.started_at < before] if before else [])]
        return self._entries(of_model(model), executions.c.status.in_(statuses), *when, limit=limit)

    def recipe_entries(self, recipe_hash: str, since: datetime | None = None) -> list[LedgerEntry]:
        """Return every execution of one compiled model, apart from skips."""
        same = executions.c.recipe_hash == storable(recipe_hash)
        return self._entries(same, executions.c.status != ModelStatus.SKIPPED, _started(since))

    def recipe(self, recipe_hash: str) -> Recipe | None:
        query = select(recipes.c.recipe).where(recipes.c.recipe_hash == recipe_hash)
        with self._store.transaction() as connection:
            stored = connection.scalar(query)
            return None if stored is None else Recipe.model_validate(stored)

    def parents_at(self, pipeline: str, moment: datetime) -> dict[str, list[str]]:
        """Return each model's parents, as production had last recorded them by that moment."""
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
        return self._store.records(query, RunRecord)

    def _newest_run(self, *where: ColumnElement[bool]) -> RunRecord | None:
        return next(iter(self._runs(*where, limit=1)), None)

    def _has_execution(self, *where: ColumnElement[bool]) -> bool:
        return self._store.scalar(select(executions.c.id).where(*where).limit(1)) is not None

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
        """Return each row beside its record, decoded as `Store.records` does."""
        with self._store.transaction() as connection:
            rows = map(dict, connection.execute(query).mappings().all())
            return [(row, kind.model_validate(row)) for row in rows]


def _started(since: datetime | None) -> ColumnElement[bool]:
    return true() if since is None else runs.c.started_at >= since


def _of_pipeline(pipeline: str | None) -> ColumnElement[bool]:
    return runs.c.pipeline == pipeline if pipeline else true()


def _on_branch(name: str) -> ColumnElement[bool]:
    return func.lower(runs.c.branch) == fold(name)
