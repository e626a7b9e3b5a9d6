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
        self._open_end = f"CAST({strategy.valid_to_current or 'NULL'} AS TIMESTAMP)"
        self._types = {fold(column.name): column.type for column in session.columns(stage)}
        self._columns = self._check_input()

    def write(self) -> Written:
        job, existing = self._job, self._job.existing
        if existing is None or existing.kind == "view":
            first = self._versions(self._changed_at, "0", f"{self._stage.sql} AS new")
            self._session.replace_table(job.table, first, existing)
            return Written()
        self._check_table()
        self._renew_open_ends()
        # A row that comes back after a deletion is new now, whatever date it carries.
        affected = self._open(after_history=self._now)
        if closed := self._close_changed():
            affected += closed + self._open(after_history=self._changed_at)
        return Written(affected + self._close_deleted())

    @property
    def _own_columns(self) -> list[str]:
        """Unless the snapshot marks deletions, `is_deleted` is a name like any other."""
        meta = self._meta
        names = [meta.valid_from, meta.valid_to, meta.is_current, meta.snapshot_id]
        return [*names, meta.is_deleted] if self._marks_deletes else names

    def _check_input(self) -> list[str]:
        strategy, session, stage = self._strategy, self._session, self._stage
        listed = () if strategy.check_cols == "all" else strategy.check_cols
        named = [*strategy.unique_key, *listed, *filter(None, [strategy.updated_at])]
        columns = staging.require_columns(session, stage, named)
        for column in columns:
            if fold(column) in map(fold, self._own_columns):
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
        stored = [fold(column.name) for column in session.columns(table)]
        for name in (meta.valid_from, meta.valid_to, meta.is_current, meta.snapshot_id):
            if fold(name) not in stored:
                raise BuildError(
                    f"{table.short} has no column {name}, so it is not a snapshot's table",
                    hint="drop or rename the table to start the history",
                )
        self._check_key(stored)
        # A table that once marked deletions goes on being read that way. A column of the query
        # that has the marker's name stands before the snapshot's own, or is still selected.
        marker = fold(meta.is_deleted)
        has_marker = marker in stored[stored.index(fold(meta.snapshot_id)) :]
        has_marker &= marker not in self._types
        self._marks_deletes |= has_marker
        staging.align_columns(
            session,
            table,
            self._stage,
            add_new=True,
            key=self._strategy.unique_key,
            ignoring=[name for name in self._own_columns if has_marker or name != meta.is_deleted],
            remedy=_KEEP_HISTORY,
        )
        if self._marks_deletes and not has_marker:
            session.execute(
                f"ALTER TABLE {table.sql} ADD COLUMN {quote(meta.is_deleted)} BOOLEAN DEFAULT false"
            )

    def _check_key(self, stored: list[str]) -> None:
        """After a change of key, a row could be left with two current versions."""
        table, key = self._job.table, self._strategy.unique_key
        if any(fold(column) not in stored for column in key) or self._session.execute(
            f"SELECT 1 FROM {table.sql} AS old WHERE {self._is_current} "
            f"GROUP BY {', '.join(map(quote, key))} HAVING count(*) > 1 LIMIT 1"
        ):
            raise BuildError(
                f"the key {', '.join(key)} does not identify the current rows of {table.short}",
                hint=f"set `unique_key` back, or {_KEEP_HISTORY}",
            )

    def _renew_open_ends(self) -> None:
        """`valid_to_current` may have changed, and readers find current rows by it."""
        valid_to = quote(self._meta.valid_to)
        self._session.execute(
            f"UPDATE {self._job.table.sql} AS old SET {valid_to} = {self._open_end} "
            f"WHERE {self._is_current} AND {valid_to} IS DISTINCT FROM {self._open_end}"
        )

    @property
    def _changed_at(self) -> str:
        """In UTC, like the time of the run, whatever the session's zone."""
        column = self._strategy.updated_at
        if column is None:
            return self._now
        if self._types[fold(column)] == "TIMESTAMP WITH TIME ZONE":
            return f"timezone('UTC', {quote('new', column)})"
        return f"CAST({quote('new', column)} AS TIMESTAMP)"

    @property
    def _is_deleted(self) -> str:
        return quote("old", self._meta.is_deleted) if self._marks_deletes else "false"

    def _close_changed(self) -> int:
        strategy = self._strategy
        if strategy.strategy == "timestamp":
            column = str(strategy.updated_at)
            new, old = quote("new", column), quote("old", column)
            if self._types[fold(column)] == "VARCHAR":
                new, old = f"CAST({new} AS TIMESTAMP)", f"CAST({old} AS TIMESTAMP)"
            # A version from before the column was selected has no date.
            differs = f"{old} IS NULL OR {new} > {old}"
        else:
            checked = self._columns if strategy.check_cols == "all" else strategy.check_cols
            differs = f"NOT ({staging.matching(checked, 'old', 'new')})"
        at = f"CASE WHEN {self._is_deleted} THEN {self._now} ELSE {self._changed_at} END"
        where = f"{self._same_key} AND ({self._is_deleted} OR {differs})"
        return self._close(at, f"FROM {self._stage.sql} AS new WHERE {where}")

    def _open(self, after_history: str) -> int:
        """Add a version for each row that has no current one, no earlier than its last ended."""
        ended = self._of_history(f"max({quote('old', self._meta.valid_to)})")
        start = f"CASE WHEN {ended} IS NULL THEN {self._changed_at} ELSE {after_history} END"
        rows = (
            f"{self._stage.sql} AS new WHERE NOT EXISTS (SELECT 1 FROM {self._job.table.sql} "
            f"AS old WHERE {self._same_key} AND {self._is_current})"
        )
        number = self._of_history("count(*)")
        return self._insert(self._versions(f"greatest({start}, {ended})", number, rows))

    def _of_history(self, aggregate: str) -> str:
        return f"(SELECT {aggregate} FROM {self._job.table.sql} AS old WHERE {self._same_key})"

    def _close_deleted(self) -> int:
        if self._strategy.deletes == "ignore":
            return 0
        gone = (
            f"NOT {self._is_deleted} AND NOT EXISTS "
            f"(SELECT 1 FROM {self._stage.sql} AS new WHERE {self._same_key})"
        )
        if self._strategy.deletes == "new_record":
            rows = f"(FROM {self._job.table.sql} AS old WHERE {self._is_current} AND {gone}) AS new"
            start = f"greatest({self._now}, {quote('new', self._meta.valid_from)})"
            number = self._of_history("count(*)")
            self._insert(self._versions(start, number, rows, deleted=True))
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

    def _versions(self, valid_from: str, number: str, rows: str, deleted: bool = False) -> str:
        """A query that makes each of `rows`, which are called `new`, a current version.

        `number` counts the row's earlier versions, and tells apart two that start together.
        """
        meta = self._meta
        key = [quote("new", column) for column in self._strategy.unique_key]
        identity = f"md5(CAST(row({', '.join(key)}, {valid_from}, {number}) AS VARCHAR))"
        values = {
            **{column: quote("new", column) for column in self._columns},
            meta.valid_from: valid_from,
            meta.valid_to: self._open_end,
            meta.is_current: "true",
            meta.snapshot_id: identity,
        }
        if self._marks_deletes:
            values[meta.is_deleted] = str(deleted)
        items = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        return f"SELECT {items} FROM {rows}"
