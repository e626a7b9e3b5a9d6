"""Writes safely where each statement commits by itself.

A replaced table gets its stamp in the statement that creates it. Before any other change the stamp
is made a pending one, which matches no record, and rows change in one MERGE that is safe to repeat.

A build that must pass checks writes a draft, which is a stage. If the build created the draft, the
table is then replaced from it. If it changed a copy of the table, the same statements then run on
the table, over the same staged rows, so the table keeps its layout, grants and policies.

A stage lies beside its table, where the table's readers may be let in. If the table has a policy,
its stages show their rows only to the identity that builds. A warehouse that cannot tell, or cannot
hide rows, puts its stages in another schema.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rocky_engine.adapters.facts import CatalogRelation, Kind, Stamp, TypedColumn
from rocky_engine.adapters.frames import Frame, FrameKind
from rocky_engine.adapters.interface import FRESH, KEPT, DraftKind, IfExists, create_as
from rocky_engine.adapters.remote import policies
from rocky_engine.adapters.remote.policies import AccessPolicy
from rocky_engine.adapters.remote.reading import Answer, ReadingSession
from rocky_engine.adapters.remote.shared import kind_of_stage, new_stage
from rocky_engine.errors import RockyError, WarehouseError
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.sql.rewrite import subquery
from rocky_engine.sql.types import NUMBER, POINT_IN_TIME

_DELETES = "rocky_deletes__"


@dataclass
class PendingWrite:
    table: TableName
    existing: CatalogRelation | None
    stamp: Stamp
    stages_of: TableName  # its stages are this table's, whose next build drops any left over
    shown: Stamp | None = None  # the one that this build has left on the table
    is_replacing: bool = False
    target_lag: str | None = None  # of a dynamic table
    columns: dict[TableName, tuple[TypedColumn, ...]] = field(default_factory=dict)
    is_protected: dict[TableName, bool] = field(default_factory=dict)
    # The policies that the statement which replaces the table attaches again.
    restated: list[AccessPolicy] = field(default_factory=list)


@dataclass
class Draft:
    stage: TableName
    cleanup: ExitStack  # drops the build's stages, which publishing still reads
    steps: list[Callable[[], None]] = field(default_factory=list)  # these publish it
    replaces_table: bool = False


class RemoteSession(ReadingSession):
    _build: PendingWrite | None = None
    _draft: Draft | None = None

    # What each adapter supplies. `name` is quoted and `comment` is a literal.

    @abstractmethod
    def _columns(self, name: TableName) -> tuple[TypedColumn, ...]: ...

    @abstractmethod
    def _clauses(self, kind: str, name: str, comment: str, query: str) -> list[str]:
        """Return the clauses between the name and the query of a CREATE statement."""

    def _comment(self, kind: str, name: str, comment: str) -> str:
        return f"COMMENT ON {kind.upper()} {name} IS {comment}"

    def _attached(self, name: TableName, kind: str) -> list[AccessPolicy]:
        """Every policy on a relation, ours included."""
        return []

    def _inherited(self, name: TableName) -> list[AccessPolicy]:
        """The policies that reach a table by a rule, and so stay when it is replaced."""
        return []

    def _left_behind(self, name: TableName, to: TableName, kind: str) -> list[AccessPolicy]:
        """The inherited policies that may not reach a table's successor, a new `kind` at `to`."""
        return []

    def _hiding(self, name: TableName, kind: str = "table") -> list[AccessPolicy]:
        """The policies that may hide a relation's rows or values from this session."""
        attached = self._attached(name, kind)
        return [policy for policy in attached if not self._sees_through(policy.name)]

    def _hiding_new(self, stage: TableName) -> list[AccessPolicy]:
        """The same for a table that was just created. A rule for its schema may cover it."""
        return []

    def _new_stage(self, *, is_view: bool) -> TableName:
        return new_stage(self._current.stages_of, is_view=is_view)

    def _sees_through(self, policy: str) -> bool:
        """Whether it is a mask of ours that exempts this session's identity."""
        return False

    def _hide_rows(self, stage: TableName) -> None:
        """Have an empty table show the rows that it is given only to this session's identity."""
        raise AssertionError("this warehouse has no policies")

    def _hidden_view(self, query: str) -> str:
        """The query of a view that shows other identities no more than they can read anyway."""
        return query

    def end_stray_writes(self, tables: Collection[TableName]) -> None:
        """Stop what a killed run has left running on these tables, where that can be found."""

    def answer_user(self, sql: str, *, is_write: bool) -> Answer:
        """Run a statement of a user's. One that may write is never sent twice."""
        self._is_writing = is_write
        try:
            return self.answer(sql)
        finally:
            self._is_writing = False

    def frame(self, query: str, columns: Sequence[TypedColumn], kind: FrameKind) -> Frame:
        """The rows pass through a private DuckDB, so a frame has the same types on any server."""
        from rocky_engine.adapters.scratch import scratch_session

        values = [*map(list, zip(*self.execute(query), strict=True))] or [[] for _ in columns]
        items = []
        for number, column in enumerate(columns):
            value, local = f"unnest(${number + 1})", self._local_type(column, values[number])
            items.append(
                f"{f'CAST({value} AS {local})' if local else value} AS {quote(column.name)}"
            )
        with scratch_session() as scratch:
            scratch.execute("SET TimeZone = 'UTC'")
            local_session = scratch.for_real_rows(self._shared.adapter)
            return local_session.frame(f"SELECT {', '.join(items)}", columns, kind, values)

    def _local_type(self, column: TypedColumn, values: Sequence[Any]) -> str | None:
        """Return DuckDB's type for a column, or None to go by its values."""
        kind = self.dialect.canonical(column.type)
        # Snowflake's FLOAT has 64 bits, and it spells every integer as a decimal.
        if kind == "FLOAT":
            return "DOUBLE"
        is_whole = (type(v) is int and abs(v) < 2**63 for v in values if v is not None)
        if kind.endswith(",0)") and all(is_whole):
            return "BIGINT"
        is_plain = kind in ("BOOLEAN", "VARCHAR") or NUMBER.fullmatch(kind)
        return kind if is_plain or POINT_IN_TIME.fullmatch(kind) else None

    def write(self, statement: str) -> None:
        self._shared.before_write()
        self._is_writing = True
        try:
            self.execute(statement)
        finally:
            self._is_writing = False

    # What follows from that

    def _create(
        self, kind: str, name: str, comment: str, query: str, if_exists: IfExists = "replace"
    ) -> None:
        clauses = self._clauses(kind, name, comment, query)
        self.write(f"{create_as(kind, name, clauses, if_exists)} {query}")

    def columns(self, name: TableName) -> tuple[TypedColumn, ...]:
        known = self._build.columns if self._build else {}
        if name not in known:
            known[name] = self._columns(name)
        return known[name]

    def require_visible(self, name: TableName) -> None:
        self._refuse_hiding(name, self._hiding(name))

    def _refuse_hiding(self, name: TableName, hiding: list[AccessPolicy]) -> None:
        for policy in hiding:
            if policy.is_ours:
                raise policies.masked_by_another_builder(name, policy)
        exempt = map(fold, self._shared.adapter.config.policy_exempt_tables)
        if hiding and fold(name.short) not in exempt:
            raise policies.may_hide_rows(name, hiding)

    def is_filtered(self, name: TableName, view: CatalogRelation) -> bool:
        return bool(self._hiding(name, view.kind))

    def require_copyable(self, name: TableName, kind: str, copy: TableName) -> None:
        if lacking := self._not_copied(name, kind, copy):
            raise policies.copy_would_lack(name, copy, lacking)

    def prepare_move(self, name: TableName, kind: str, to: TableName) -> None:
        if lacking := self._not_copied(name, kind, to):
            raise policies.would_stay_behind(name, lacking)
        self._shared.moves[to] = (name, kind)

    def _not_copied(self, name: TableName, kind: str, to: TableName) -> list[AccessPolicy]:
        others = [policy for policy in self._attached(name, kind) if not policy.is_ours]
        return others if kind == "view" else others + self._left_behind(name, to, kind)

    def expect_classified(self, tables: Collection[TableName]) -> None:
        self._shared.classified.update(tables)

    def _require_replaceable(
        self, kind: str, query: str, existing: CatalogRelation | None
    ) -> list[AccessPolicy]:
        """Raise if the build's table would lose someone else's policy. Return those to restate."""
        if existing is None:
            return []
        table = self._current.table
        others = [policy for policy in self._attached(table, existing.kind) if not policy.is_ours]
        lost = [
            policy
            for policy in others
            if existing.kind != kind or not (policy.is_retained or policy.clause)
        ]
        stays_in_place = existing.kind == kind == "table" or existing.kind == "view"
        # The old name of a moved table becomes a view of the new one, whose policies then apply.
        if not (stays_in_place or (table, existing.kind) in self._shared.moves.values()):
            lost += self._left_behind(table, table, kind)
        if not lost and any(policy.column for policy in others):
            names = {*map(fold, self.output_names(query))}
            # A masked column that goes while another comes may only have been renamed.
            if names - {fold(column.name) for column in self.columns(table)}:
                lost = [policy for policy in others if policy.column and policy.column not in names]
        if lost:
            raise policies.would_be_dropped(table, lost)
        return [policy for policy in others if policy.clause]

    def _is_protected(self, table: TableName) -> bool:
        """Whether the table has a policy, or is about to get one."""
        known, rules = self._current.is_protected, self._shared.rules.get(table)
        if table not in known:
            existing = self._current.existing if table == self._current.table else None
            kind = existing.kind if existing else "table"
            known[table] = bool(
                (rules and rules.masks)
                or self._attached(table, kind)
                or (kind != "view" and self._inherited(table))
            )
        return known[table]

    def transaction(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def writing(
        self, name: TableName, existing: CatalogRelation | None, stamp: Stamp
    ) -> Iterator[None]:
        if self._draft_named(name):
            self._current.stamp = stamp
            yield
            return
        self._build = PendingWrite(name, existing, stamp, name)
        try:
            for stage in self._shared.take_leftovers(name):
                self._drop_stage(stage)
            yield
        finally:
            self._build = None

    @contextmanager
    def drafting(
        self, name: TableName, existing: CatalogRelation | None, stamp: Stamp, kind: DraftKind
    ) -> Iterator[TableName]:
        with self.writing(name, existing, stamp), ExitStack() as cleanup:
            with self._new_draft(kind, cleanup) as draft:
                yield draft.stage
            for step in draft.steps:
                step()

    @contextmanager
    def rehearsing(
        self, name: TableName, existing: CatalogRelation | None, stamp: Stamp, kind: DraftKind
    ) -> Iterator[TableName]:
        outer = self._build
        self._build = PendingWrite(name, existing, stamp, outer.stages_of if outer else name)
        try:
            with ExitStack() as cleanup, self._new_draft(kind, cleanup) as draft:
                yield draft.stage
        finally:
            self._build = outer

    @contextmanager
    def _new_draft(self, kind: DraftKind, cleanup: ExitStack) -> Iterator[Draft]:
        outer, name = self._draft, self._current.table
        stage = self._new_stage(is_view=kind == "view")
        self._draft = Draft(stage, cleanup)
        cleanup.callback(self._drop_stage, stage)
        try:
            if kind == "copy":
                self._create_stage(stage, f"SELECT * FROM {self.dialect.table(name)}")
            yield self._draft
        except RockyError as error:
            # The user knows the table, and not its draft.
            for draft, real in ((stage.short, name.short), (stage.table, name.table)):
                error.message = error.message.replace(draft, real)
                error.hint = error.hint and error.hint.replace(draft, real)
            raise
        finally:
            self._draft = outer

    def _draft_named(self, name: TableName) -> Draft | None:
        return self._draft if self._draft and self._draft.stage == name else None

    @property
    def _current(self) -> PendingWrite:
        assert self._build, "only inside `writing`"
        return self._build

    @contextmanager
    def staged(
        self, query: str, *, is_view: bool = False, rows_of: TableName | None = None
    ) -> Iterator[TableName]:
        stage = self._new_stage(is_view=is_view)
        with ExitStack() as own:
            (self._draft.cleanup if self._draft else own).callback(self._drop_stage, stage)
            self._create_stage(stage, query, rows_of)
            yield stage

    def _create_stage(self, stage: TableName, query: str, table: TableName | None = None) -> None:
        """Create and fill a stage. `table` is the one whose rows it holds, if not the build's."""
        table = table or self._current.table
        kind, quoted = kind_of_stage(stage), self.dialect.table(stage)
        comment = self.dialect.literal("scratch rows of a rocky build")
        is_protected = self._is_protected(self._current.table) or self._is_protected(table)
        if kind == "view":
            self._create(kind, quoted, comment, self._hidden_view(query) if is_protected else query)
        else:
            rows = f"SELECT * FROM {subquery(query)} AS q"
            self._create(kind, quoted, comment, f"{rows} LIMIT 0" if is_protected else query)
            # Rows that are hidden here would be neither checked nor published.
            self._refuse_hiding(table, self._hiding_new(stage))
            if is_protected:
                self._hide_rows(stage)
                self.write(f"INSERT INTO {quoted} {rows}")
        self._current.columns.pop(stage, None)

    def _drop_stage(self, stage: TableName) -> None:
        # One that stays is dropped by the table's next build.
        with suppress(WarehouseError):
            kind = kind_of_stage(stage).upper()
            self.execute(f"DROP {kind} IF EXISTS {self.dialect.table(stage)}")

    def replace_table(self, name: TableName, query: str, existing: CatalogRelation | None) -> None:
        if existing and existing.kind != "table":
            # The view can go only once the query is known to succeed.
            with self.replacing(name, query, existing):
                return
        self._replace("table", name, query, existing)

    @contextmanager
    def replacing(
        self, name: TableName, query: str, existing: CatalogRelation | None
    ) -> Iterator[TableName]:
        if self._draft_named(name):
            self._replace("table", name, query, existing)
            yield name
            return
        self._require_replaceable("table", query, existing)  # before the query is paid for
        with self.staged(query) as stage:
            self._current.is_replacing = True
            yield stage
            self._current.is_replacing = False
            self._replace("table", name, f"SELECT * FROM {self.dialect.table(stage)}", existing)

    def replace_view(
        self,
        name: TableName,
        query: str,
        existing: CatalogRelation | None,
        kind: Kind = "view",
        target_lag: str | None = None,
    ) -> None:
        self._current.target_lag = target_lag
        self._replace(kind, name, query, existing)

    def _replace(
        self, kind: str, name: TableName, query: str, existing: CatalogRelation | None
    ) -> None:
        build, quoted = self._current, self.dialect.table(name)
        if draft := self._draft_named(name):
            self._require_replaceable(kind, query, build.existing)  # before the query is paid for
            self._create_stage(name, query)
            published = f"SELECT * FROM {quoted}" if kind == "table" else query
            draft.steps = [partial(self._replace, kind, build.table, published, build.existing)]
            draft.replaces_table = True
            return
        build.existing, build.restated = existing, self._require_replaceable(kind, query, existing)
        self._put(kind, name, query, existing)
        build.shown = build.stamp
        build.columns.pop(name, None)

    def _put(
        self, kind: str, name: TableName, query: str, existing: CatalogRelation | None
    ) -> None:
        """Create or replace the build's own relation, with its stamp."""
        quoted, stamp = self.dialect.table(name), self.dialect.literal(str(self._current.stamp))
        if existing and existing.kind != kind:
            self.output_names(query)
            self.write(f"DROP {existing.kind.upper()} IF EXISTS {quoted}")
        # If a listing left the table out, its history must not go with it.
        self._create(kind, quoted, stamp, query, "replace" if existing else "fail")

    def change(self, name: TableName, statement: str) -> None:
        build = self._current
        if name == build.table and not (build.shown and build.shown.is_pending):
            earlier = build.shown or (build.existing.stamp if build.existing else None)
            self.stamp(name, "table", build.stamp.pending(earlier))
        self.write(statement)
        if (draft := self._draft_named(name)) and not draft.replaces_table:
            # The draft's name is random, so no other text of the statement can hold it.
            same = statement.replace(self.dialect.table(name), self.dialect.table(build.table))
            draft.steps.append(partial(self.change, build.table, same))

    def add_column(self, name: TableName, column: TypedColumn) -> None:
        super().add_column(name, column)
        if (draft := self._draft_named(name)) and not draft.replaces_table:
            # More than the statement: the table's new column may need a mask.
            draft.steps[-1] = partial(self.add_column, self._current.table, column)

    def alter(self, name: TableName, clause: str) -> None:
        super().alter(name, clause)
        self._current.columns.pop(name, None)

    def stamp(self, name: TableName, kind: str, stamp: Stamp) -> None:
        draft = self._draft_named(name)
        if self._current.is_replacing or (draft and draft.replaces_table):
            self._current.stamp = stamp
        elif draft:
            draft.steps.append(partial(self.stamp, self._current.table, kind, stamp))
        elif self._current.shown != stamp:
            comment = self.dialect.literal(str(stamp))
            self.write(self._comment(kind, self.dialect.table(name), comment))
            self._current.shown = stamp

    def same_key(self, stage: TableName, key: Sequence[str]) -> str:
        """Use `=` where it means the same as IS NOT DISTINCT FROM: only `=` joins by a hash."""
        quote = self.dialect.quote
        # NULL does not equal itself. Nor does NaN, or a nested value with either inside.
        is_plain = " AND ".join(
            f"coalesce({column} = {column}, false)" for column in map(quote, key)
        )
        if self.execute(
            f"SELECT 1 FROM {self.dialect.table(stage)} WHERE NOT ({is_plain}) LIMIT 1"
        ):
            return super().same_key(stage, key)
        return " AND ".join(f"{quote(KEPT, column)} = {quote(FRESH, column)}" for column in key)

    def replace_rows(
        self, name: TableName, stage: TableName, key: Sequence[str] = (), where: str | None = None
    ) -> int:
        """The MERGE's source has one row for each key to delete, and then the rows to insert."""
        quote, staged = self.dialect.quote, self.dialect.table(stage)
        names = [column.name for column in self.columns(stage)]
        keys = {fold(column) for column in key}
        doomed = ", ".join(quote(column) if fold(column) in keys else "NULL" for column in names)
        of_keys = f" FROM {staged} GROUP BY {', '.join(map(quote, key))}" if key else ""
        # As an equality, so that the join is by a hash. `where` again, so that files are pruned.
        deletes = f"CASE WHEN {where} THEN 1 END AND {where}" if where else "1"
        same = f" AND {self.same_key(stage, key)}" if key else ""
        columns = ", ".join(map(quote, names))
        values = ", ".join(quote(FRESH, column) for column in names)
        # Staging may have rounded a time down, to where no later build would replace its row.
        new = f"{staged} AS {KEPT} WHERE {where}" if where and not key else staged
        self.change(
            name,
            f"MERGE INTO {self.dialect.table(name)} AS {KEPT} USING ("
            f"SELECT 0 AS {_DELETES}, {columns} FROM {new} UNION ALL SELECT 1, {doomed}{of_keys}"
            f") AS {FRESH} ON {FRESH}.{_DELETES} = {deletes}{same} "
            f"WHEN MATCHED THEN DELETE WHEN NOT MATCHED AND {FRESH}.{_DELETES} = 0 "
            f"THEN INSERT ({columns}) VALUES ({values})",
        )
        return int(self.execute(f"SELECT count(*) FROM {new}")[0][0])
