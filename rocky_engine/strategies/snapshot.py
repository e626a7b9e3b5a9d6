"""Keeps every version of each row: a slowly changing dimension of type 2.

A row is compared with its current version only, so the same input twice adds nothing. The versions
that end and those that begin are worked out first, and then replace the current ones in one step.
"""

from datetime import UTC, datetime
from functools import partial

from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.adapters.interface import FRESH, KEPT, Session
from rocky_engine.errors import BuildError
from rocky_engine.model.strategy import Snapshot
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import TableName, fold
from rocky_engine.strategies import rows, staging, text_times
from rocky_engine.strategies.job import Job
from rocky_engine.strategies.statements import (
    AddColumn,
    ChangeRows,
    Changes,
    Create,
    ReplaceRows,
    Stager,
)

_KEEP_HISTORY = (
    "alter the table to match; a snapshot is never rebuilt, as its history would be lost"
)
_COUNT, _ENDED, _RANK, _PRESENT = (f"rocky_{n}__" for n in ("count", "ended", "rank", "present"))


def create(job: Job, strategy: Snapshot, dialect: Dialect) -> Create:
    now = dialect.in_utc(dialect.now()) if job.is_printed else _now(dialect)
    added = _version(strategy, dialect, FRESH, _changed_at(strategy, dialect, now), "0")
    if strategy.deletes == "new_record":
        added[strategy.snapshot_meta_column_names.is_deleted] = "false"
    return Create(job.query, check=partial(_check_input, strategy), added=added)


def update(session: Session, job: Job, strategy: Snapshot, staged: Stager) -> Changes:
    history = _History(session, job, strategy, staged(job.query))
    yield from history.prepare_table()
    yield ReplaceRows(staged(history.changes()), strategy.unique_key, history.is_current)


def _check_input(strategy: Snapshot, session: Session, stage: TableName) -> dict[str, TypedColumn]:
    """Return the query's columns by folded name. Raises unless each row can become a version."""
    listed = () if strategy.check_cols == "all" else strategy.check_cols
    dated_by, staged = strategy.updated_at, session.dialect.table(stage)
    named = [*strategy.unique_key, *listed, *filter(None, [dated_by])]
    columns = staging.require_columns(session, stage, named)
    for folded, column in columns.items():
        if folded in (fold(own.name) for own in strategy.added_columns):
            raise BuildError(
                f"the query selects {column.name}, a name that the snapshot needs for itself",
                hint="rename the column, or set `snapshot_meta_column_names`",
            )
    staging.require_unique(session, stage, strategy.unique_key)
    if dated_by and rows.exist(
        session, f"{staged} WHERE {session.dialect.quote(dated_by)} IS NULL"
    ):
        raise BuildError(
            f"{dated_by} is NULL in some rows, so their changes cannot be dated",
            hint="give every row a value",
        )
    if dated_by and text_times.is_text(session, columns[fold(dated_by)].type):
        text_times.require_year_first(session, staged, dated_by)
    return columns


def _version(
    strategy: Snapshot, dialect: Dialect, alias: str, valid_from: str, number: str
) -> dict[str, str]:
    """Return the columns that make a current version of the row called `alias`.

    `number` counts the row's earlier versions, and tells apart two that start together.
    """
    meta = strategy.snapshot_meta_column_names
    key = [dialect.quote(alias, column) for column in strategy.unique_key]
    return {
        meta.valid_from: valid_from,
        meta.valid_to: _open_end(strategy, dialect),
        meta.is_current: "true",
        meta.snapshot_id: dialect.md5(dialect.row_as_text([*key, valid_from, number])),
    }


def _now(dialect: Dialect) -> str:
    return dialect.moment(datetime.now(UTC).replace(tzinfo=None))


def _open_end(strategy: Snapshot, dialect: Dialect) -> str:
    return f"CAST({strategy.valid_to_current or 'NULL'} AS {dialect.timestamp_type})"


def _changed_at(strategy: Snapshot, dialect: Dialect, now: str) -> str:
    """Return when the row `FRESH` changed. It is in UTC, like `now`, in any session."""
    return dialect.in_utc(dialect.quote(FRESH, strategy.updated_at)) if strategy.updated_at else now


class _History:
    """A snapshot's table, beside the query's rows of today."""

    def __init__(self, session: Session, job: Job, strategy: Snapshot, stage: TableName) -> None:
        self._session = session
        self._dialect = dialect = session.dialect
        self._quote = dialect.quote
        self._job = job
        self._table = dialect.table(job.table)
        self._strategy = strategy
        self._stage = stage
        self._meta = strategy.snapshot_meta_column_names
        self._marks_deletes = strategy.deletes == "new_record"
        self._now = _now(dialect)
        self._changed_at = _changed_at(strategy, dialect, self._now)
        self._open_end = _open_end(strategy, dialect)
        self._columns = _check_input(strategy, session, stage)
        self._names = [column.name for column in self._columns.values()]
        self.is_current = dialect.quote(KEPT, self._meta.is_current)

    @property
    def _own_columns(self) -> list[str]:
        """Unless the snapshot marks deletions, `is_deleted` is a name like any other."""
        meta = self._meta
        names = [meta.valid_from, meta.valid_to, meta.is_current, meta.snapshot_id]
        return [*names, meta.is_deleted] if self._marks_deletes else names

    def prepare_table(self) -> Changes:
        """Yield what gives the table the columns that it lacks. Raises if it is no such history."""
        session, table, meta = self._session, self._job.table, self._meta
        stored = [fold(column.name) for column in session.columns(table)]
        for name in (meta.valid_from, meta.valid_to, meta.snapshot_id):
            if fold(name) not in stored:
                raise BuildError(
                    f"{table.short} has no column {name}, so it is not a snapshot's table",
                    hint="if it has a history, name its columns under "
                    "`snapshot_meta_column_names`; otherwise give the model another target",
                )
        # A history that dbt began tells its current versions by `valid_to` alone.
        end = self._quote(meta.valid_to)
        is_open = f"({end} IS NULL OR {end} IS NOT DISTINCT FROM {self._open_end})"
        yield from self._fill_flag(meta.is_current, is_open, fold(meta.is_current) in stored)
        if fold(meta.snapshot_id) == "dbt_scd_id":
            # dbt may have had it back meanwhile, and ends a version without touching the flag.
            flag = self._quote(meta.is_current)
            ended = f"WHERE {flag} AND NOT {is_open} AND {end} <= {self._now}"
            if rows.exist(session, f"{self._table} {ended}"):
                yield ChangeRows(f"UPDATE {self._table} SET {flag} = false {ended}")
        self._check_key(stored)
        # A table that once marked deletions goes on being read that way. A column of the query
        # that has the marker's name stands before the snapshot's own, or is still selected.
        marker = fold(meta.is_deleted)
        has_marker = marker in stored[stored.index(fold(meta.snapshot_id)) :]
        has_marker &= marker not in self._columns
        self._marks_deletes |= has_marker
        added = staging.align_columns(
            session,
            table,
            self._stage,
            add_new=True,
            key=self._strategy.unique_key,
            ignoring=[name for name in self._own_columns if has_marker or name != meta.is_deleted],
            remedy=_KEEP_HISTORY,
        )
        yield from map(AddColumn, added)
        if self._marks_deletes:
            yield from self._fill_flag(meta.is_deleted, "false", has_marker)

    def _fill_flag(self, name: str, value: str, is_stored: bool) -> Changes:
        """Yield what adds a BOOLEAN column, and sets it to `value` where it is NULL."""
        if not is_stored:
            yield AddColumn(TypedColumn(name=name, type="BOOLEAN"))
        # Also where a run was killed just after it added the column.
        unset = f"WHERE {self._quote(name)} IS NULL"
        if rows.exist(self._session, f"{self._table} {unset}"):
            yield ChangeRows(f"UPDATE {self._table} SET {self._quote(name)} = {value} {unset}")

    def _check_key(self, stored: list[str]) -> None:
        """After a change of key, a row could be left with two current versions."""
        table, key = self._job.table, self._strategy.unique_key
        if any(fold(column) not in stored for column in key) or self._session.execute(
            f"SELECT 1 FROM {self._table} AS {KEPT} WHERE {self.is_current} "
            f"{staging.first_repeat(self._dialect, map(self._quote, key))}"
        ):
            raise BuildError(
                f"the key {', '.join(key)} does not identify the current rows of {table.short}",
                hint=f"set `unique_key` back, or {_KEEP_HISTORY}",
            )

    def changes(self) -> str:
        """For each key that changes: its current version as it will be, and any new one."""
        quote, later, meta, strategy = self._quote, self._later, self._meta, self._strategy
        same = self._session.same_key(self._stage, strategy.unique_key)
        staged = self._dialect.table(self._stage)
        incoming = f"(SELECT *, true AS {_PRESENT} FROM {staged}) AS {FRESH}"
        began, ended = quote(KEPT, meta.valid_from), f"{KEPT}.{_ENDED}"
        is_current, is_present = f"coalesce({self.is_current}, false)", f"{FRESH}.{_PRESENT}"
        was_deleted = quote(KEPT, meta.is_deleted) if self._marks_deletes else "false"
        changed = f"coalesce({is_present} AND ({was_deleted} OR {self._differs}), false)"
        gone = f"{is_present} IS NULL AND NOT {was_deleted}"
        gone = "false" if strategy.deletes == "ignore" else gone
        # A row that comes back after a deletion is new now, whatever date it carries.
        renewed_at = f"CASE WHEN {was_deleted} THEN {self._now} ELSE {self._changed_at} END"
        closed_at = later(f"CASE WHEN {changed} THEN {renewed_at} ELSE {self._now} END", began)
        starts_at = (
            f"CASE WHEN {is_current} THEN {later(closed_at, self._changed_at)} "
            f"WHEN {ended} IS NULL THEN {self._changed_at} ELSE {self._now} END"
        )
        count, closes = f"coalesce({KEPT}.{_COUNT}, 0)", f"({changed} OR {gone})"
        new = f"{incoming} LEFT JOIN {self._latest} ON {same} WHERE NOT {is_current} OR {changed}"
        current = f"{self._latest} LEFT JOIN {incoming} ON {same} WHERE {is_current}"
        # `valid_to_current` may have changed, and readers find current rows by it.
        is_outdated = f"{quote(KEPT, meta.valid_to)} IS DISTINCT FROM {self._open_end}"
        kept = {name: quote(KEPT, name) for name in (*self._names, *self._own_columns)}
        kept[meta.valid_to] = f"CASE WHEN {closes} THEN {closed_at} ELSE {self._open_end} END"
        kept[meta.is_current] = f"NOT {closes}"
        parts = [
            self._versions(FRESH, later(starts_at, ended), count, new),
            self._select(kept, f"{current} AND ({closes} OR {is_outdated})"),
        ]
        if strategy.deletes == "new_record":
            start = later(self._now, began)
            parts.append(self._versions(KEPT, start, count, f"{current} AND {gone}", deleted=True))
        return " UNION ALL ".join(parts)

    @property
    def _latest(self) -> str:
        """One version of each key, the current if it has one, with facts about all of them."""
        quote, meta = self._quote, self._meta
        of_key = f"PARTITION BY {', '.join(map(quote, self._strategy.unique_key))}"
        is_current = quote(meta.is_current)
        count, latest, number = map(self._dialect.builtin, ("count", "max", "row_number"))
        return (
            f"(SELECT * FROM (SELECT *, {count}(*) OVER ({of_key}) AS {_COUNT}, "
            f"{latest}(CASE WHEN NOT {is_current} THEN {quote(meta.valid_to)} END) "
            f"OVER ({of_key}) AS {_ENDED}, {number}() OVER "
            f"({of_key} ORDER BY CASE WHEN {is_current} THEN 0 ELSE 1 END) AS {_RANK} "
            f"FROM {self._table}) AS versions WHERE {_RANK} = 1) AS {KEPT}"
        )

    @property
    def _differs(self) -> str:
        quote, strategy = self._quote, self._strategy
        if strategy.strategy == "check":
            checked = self._names if strategy.check_cols == "all" else strategy.check_cols
            return " OR ".join(
                f"{quote(KEPT, c)} IS DISTINCT FROM {quote(FRESH, c)}" for c in checked
            )
        column = str(strategy.updated_at)
        new, old, kind = quote(FRESH, column), quote(KEPT, column), self._columns[fold(column)].type
        if self._dialect.canonical(kind) == "VARCHAR":
            new, old = map(self._dialect.in_utc, (new, old))
        # A version from before the column was selected has no date.
        return f"{old} IS NULL OR {new} > {old}"

    def _versions(
        self, alias: str, valid_from: str, number: str, source: str, deleted: bool = False
    ) -> str:
        """Return a query that makes a current version of each row called `alias`."""
        values = {column: self._quote(alias, column) for column in self._names}
        values |= _version(self._strategy, self._dialect, alias, valid_from, number)
        if self._marks_deletes:
            values[self._meta.is_deleted] = str(deleted)
        return self._select(values, source)

    def _select(self, values: dict[str, str], source: str) -> str:
        items = ", ".join(f"{value} AS {self._quote(name)}" for name, value in values.items())
        return f"SELECT {items} FROM {source}"

    def _later(self, moment: str, other: str) -> str:
        """Return the later of two times. `other` may be NULL, which `greatest` would pass on."""
        return f"coalesce({self._dialect.builtin('greatest')}({moment}, {other}), {moment})"
