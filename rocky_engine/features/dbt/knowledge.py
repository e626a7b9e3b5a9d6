"""What a run of dbt knows of the warehouse, kept up to date as dbt writes to it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock

from rocky_engine.adapters.borrowed import BorrowedWarehouse
from rocky_engine.adapters.facts import SEARCH_PATH, CatalogRelation
from rocky_engine.compiler.cache import Analyses
from rocky_engine.features.dbt.turns import Turns
from rocky_engine.gate.inputs import Inputs, Resolver
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import Query
from rocky_engine.sql.views import view_body
from rocky_engine.state.evidence import TableHistory


@dataclass(frozen=True, kw_only=True)
class _Resolver(Resolver):
    """Follows names through the catalog as it is now: no model's SQL is known beforehand."""

    analyses: Analyses

    def view_query(self, table: TableName, view: CatalogRelation) -> Query:
        return self.analyses.of(
            view_body(str(view.definition), self.graph.manifest.adapter.dialect)
        )

    def resolve(self, parts: tuple[str, ...], in_view: TableName | None) -> TableName | None:
        is_unsure = len(parts) < 3 and self.catalog.environment.get(SEARCH_PATH)
        return None if is_unsure else super().resolve(parts, in_view)


@dataclass(frozen=True, kw_only=True)
class DbtContext(RunContext):
    """The warehouse from one reading of its catalog until a write that we cannot follow."""

    warehouse: BorrowedWarehouse
    relations: dict[TableName, CatalogRelation]  # those of `catalog`
    analyses: Analyses

    def lose(self, table: TableName) -> None:
        """Give up a table that is written without a stamp. What reads it then runs."""
        self.relations.pop(table, None)
        self.observer.lose(table)

    @cached_property
    def resolver(self) -> Resolver:
        graph, dialect = self.plan.graph, self.warehouse.dialect
        return _Resolver(graph, self.catalog, self.plan.locate, {}, dialect, analyses=self.analyses)

    @cached_property
    def inputs(self) -> dict[str, Inputs]:
        return {}

    @cached_property
    def privacy(self) -> None:
        """A node that would read a classified table is refused instead."""


class Knowledge:
    def __init__(
        self,
        plan: Plan,
        connect: Callable[[], BorrowedWarehouse],
        histories: Mapping[str, TableHistory],
        analyses: Analyses,
    ) -> None:
        self._plan, self._connect = plan, connect
        self._histories, self._analyses = histories, analyses
        self._lock = Lock()
        self._started: Counter[TableName] = Counter()  # writes to each table
        self._under_way: set[TableName] = set()
        self.turns = Turns(self.forget)
        # The tables that this run has found or left as their builds made them, with the build's id.
        self.intact: dict[TableName, str] = {}
        self.first = self._read()
        self._now: DbtContext | None = self.first

    @property
    def now(self) -> DbtContext:
        """Use it only during a turn."""
        with self._lock:
            if self._now is None:
                self._now = self._read()
                self._now.fingerprints.abandon()
                self._now.observer.fresh_builds = self.first.observer.fresh_builds
            return self._now

    def forget(self) -> None:
        """Forget all that was seen, because any table or setting may have changed."""
        self.first.fingerprints.abandon()
        self._now = None
        self.intact.clear()

    def has_forgotten(self, context: DbtContext) -> bool:
        return self._now is not context

    @contextmanager
    def writing(self, table: TableName) -> Iterator[None]:
        """Enclose a write to one table, and the telling of the observer."""
        with self._lock:
            self._started[table] += 1
            self._under_way.add(table)
            self.intact.pop(table, None)
        try:
            yield
        finally:
            with self._lock:
                self._under_way.discard(table)

    def write_counts(self) -> Counter[TableName]:
        """Return how many writes to each table have ended."""
        with self._lock:
            return self._started - Counter(self._under_way)

    def are_unwritten(self, tables: Iterable[TableName], since: Counter[TableName]) -> bool:
        """Return whether no write to these tables has gone on since those counts were taken.

        dbt runs a node beside one whose table it reads, if it names that as a source.
        """
        with self._lock:
            return all(self._started[table] == since[table] for table in tables)

    def _read(self) -> DbtContext:
        warehouse = self._connect()
        catalog = warehouse.catalog(self._plan.writes)
        relations = dict(catalog.relations)
        context = DbtContext(
            plan=self._plan,
            warehouse=warehouse,
            catalog=replace(catalog, relations=relations),
            histories=self._histories,
            relations=relations,
            analyses=self._analyses,
        )
        context.observer  # noqa: B018  # its cache must be loaded before the first write
        return context
