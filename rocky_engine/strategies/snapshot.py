"""Keeps every version of each row: a slowly changing dimension of type 2.

A row is compared with its current version only, so the same input twice adds nothing.
"""

from datetime import UTC, datetime

from rocky_engine.errors import BuildError
from rocky_engine.project.strategy import Snapshot
from rocky_engine.sql.names import TableName, fold, literal, quote
from rocky_engine.strategies import staging
from rocky_engine.strategies.job import Job, Written
from rocky_engine.warehouse.interface import Session

_KEEP_HISTORY = (
    "alter the table to match; a snapshot is never rebuilt, as its history would be lost"
)


def write(session: Session, job: Job, strategy: Snapshot) -> Written:
    with session.staged(job.query) as stage:
        return _Snapshot(session, job, strategy, stage).write()


class _Snapshot:
    def __init__(self, session: Session, job: Job, strategy: Snapshot, stage: TableName) -> None:
        self._session = session
        self._job = job
        self._strategy = strategy
        self._stage = stage
        self._meta = strategy.snapshot_meta_column_names
        self._marks_deletes = strategy.deletes == "new_record"
        self._now = f"TIMESTAMP {literal(datetime.now(UTC).replace(tzinfo=None).isoformat())}"
        self._same_key = staging.matching(strategy.unique_key, "old", "new")
        self._is_current = quote("old", self._meta.is_current)
        self._columns = self._check_input()

    def write(self) -> Written:
        job, existing = self._job, self._job.existing
        if existing is None or existing.kind == "view":
            first = self._versions("new", self._changed_at, f"{self._stage.sql} AS new")
            self._session.replace_table(job.table, first, existing)
            return Written()
        self._check_table()
        affected = self._close_changed() + self._open_new() + self._close_deleted()
        return Written(affected)

    def _check_input(self) -> list[str]:
        strategy, session, stage = self._strategy, self._session, self._stage
        listed = () if strategy.check_cols == "all" else strategy.check_cols
        named = [*strategy.unique_key, *listed, *filter(None, [strategy.updated_at])]
        columns = staging.require_columns(session, stage, named)
        for column in columns:
            if fold(column) in map(fold, self._meta.model_dump().values()):
                raise BuildError(
                    f"the query selects {column}, a name that the snapshot needs for itself",
                    hint="rename the column, or set `snapshot_meta_column_names`",
                )
        staging.require_unique(session, stage, strategy.unique_key)
        if strategy.updated_at and session.execute(
            f"SELECT 1 FROM {stage.sql} WHERE {quote(strategy.updated_at)} IS NULL LIMIT 1"
        ):
            raise BuildError(
                f"{strategy.updated_at} is NULL in some rows, so their changes cannot be dated",
                hint="give every row a value",
            )
        return columns

    def _check_table(self) -> None:
        session, table, meta = self._session, self._job.table, self._meta
        stored = {fold(column.name) for column in session.columns(table)}
        for name in (meta.valid_from, meta.valid_to, meta.is_current, meta.snapshot_id):
            if fold(name) not in stored:
                raise BuildError(
                    f"{table.short} has no column {name}, so it is not a snapshot's table",
                    hint="drop or rename the table to start the history",
                )
        if self._marks_deletes and fold(meta.is_deleted) not in stored:
            session.execute(
                f"ALTER TABLE {table.sql} ADD COLUMN {quote(meta.is_deleted)} BOOLEAN DEFAULT false"
            )
        # A table that once marked deletions goes on being read that way.
        self._marks_deletes |= fold(meta.is_deleted) in stored
        own = meta.model_dump().values()
        staging.align_columns(session, table, self._stage, True, ignoring=own, remedy=_KEEP_HISTORY)

    @property
    def _changed_at(self) -> str:
        column = self._strategy.updated_at
        return f"CAST({quote('new', column)} AS TIMESTAMP)" if column else self._now

    @property
    def _is_deleted(self) -> str:
        return quote("old", self._meta.is_deleted) if self._marks_deletes else "false"

    def _close_changed(self) -> int:
        strategy = self._strategy
        if strategy.strategy == "timestamp":
            column = str(strategy.updated_at)
            differs = f"{quote('new', column)} > {quote('old', column)}"
        else:
            checked = self._columns if strategy.check_cols == "all" else strategy.check_cols
            differs = f"NOT ({staging.matching(checked, 'old', 'new')})"
        # A row that comes back after a deletion is new now, whatever date it carries.
        at = f"CASE WHEN {self._is_deleted} THEN {self._now} ELSE {self._changed_at} END"
        where = f"{self._same_key} AND ({self._is_deleted} OR {differs})"
        return self._close(at, f"FROM {self._stage.sql} AS new WHERE {where}")

    def _open_new(self) -> int:
        """A new version starts no earlier than the last one ended."""
        table = f"{self._job.table.sql} AS old"
        ended = (
            f"SELECT max({quote('old', self._meta.valid_to)}) FROM {table} WHERE {self._same_key}"
        )
        rows = (
            f"{self._stage.sql} AS new WHERE NOT EXISTS "
            f"(SELECT 1 FROM {table} WHERE {self._same_key} AND {self._is_current})"
        )
        return self._insert(self._versions("new", f"greatest({self._changed_at}, ({ended}))", rows))

    def _close_deleted(self) -> int:
        if self._strategy.deletes == "ignore":
            return 0
        gone = (
            f"NOT {self._is_deleted} AND NOT EXISTS "
            f"(SELECT 1 FROM {self._stage.sql} AS new WHERE {self._same_key})"
        )
        if self._strategy.deletes == "new_record":
            rows = f"{self._job.table.sql} AS old WHERE {self._is_current} AND {gone}"
            self._insert(
                self._versions("old", self._not_before_start(self._now), rows, deleted=True)
            )
        return self._close(self._now, f"WHERE {gone}")

    def _not_before_start(self, moment: str) -> str:
        return f"greatest({moment}, {quote('old', self._meta.valid_from)})"

    def _close(self, at: str, clauses: str) -> int:
        [(count,)] = self._session.execute(
            f"UPDATE {self._job.table.sql} AS old SET {quote(self._meta.is_current)} = false, "
            f"{quote(self._meta.valid_to)} = {self._not_before_start(at)} "
            f"{clauses} AND {self._is_current}"
        )
        return int(count)

    def _insert(self, query: str) -> int:
        [(count,)] = self._session.execute(f"INSERT INTO {self._job.table.sql} BY NAME {query}")
        return int(count)

    def _versions(self, row: str, valid_from: str, rows: str, deleted: bool = False) -> str:
        """A query that makes each of `rows`, which are called `row`, a current version."""
        meta, open_end = self._meta, self._strategy.valid_to_current or "NULL"
        key = [quote(row, column) for column in self._strategy.unique_key]
        identity = f"md5(CAST(row({', '.join(key)}, {valid_from}, {self._now}) AS VARCHAR))"
        values = {
            **{column: quote(row, column) for column in self._columns},
            meta.valid_from: valid_from,
            meta.valid_to: f"CAST({open_end} AS TIMESTAMP)",
            meta.is_current: "true",
            meta.snapshot_id: identity,
        }
        if self._marks_deletes:
            values[meta.is_deleted] = str(deleted)
        items = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        return f"SELECT {items} FROM {rows}"
