"""Gives each raw source a version that changes when its contents do."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.locks import is_locked
from rocky_engine.errors import FailureKind, WarehouseError
from rocky_engine.features.orchestration.columns import as_shown
from rocky_engine.features.orchestration.nodes import RockyColumn
from rocky_engine.gate.facts import Unobserved
from rocky_engine.gate.inputs import Resolver
from rocky_engine.gate.observer import Observer, Probe
from rocky_engine.gate.salt import Salt
from rocky_engine.governance.privacy import in_production
from rocky_engine.governance.tags import Tags
from rocky_engine.hashing import digest
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import Graph
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import Hazard, Query
from rocky_engine.state.evidence import TableEvidence


@dataclass(frozen=True)
class SourceVersion:
    table: TableName
    version: str | None  # None if it could not be read
    rows: int | None = None  # None for a view, and on a server
    problems: tuple[str, ...] = ()  # why there is no version, or what the version leaves out
    columns: tuple[RockyColumn, ...] = ()


def sources_of(graph: Graph) -> list[TableName]:
    return list(dict.fromkeys(table for name in graph.stored for table in graph.sources(name)))


def source_versions(
    graph: Graph, tables: Iterable[TableName], queries: Mapping[TableName, Query] | None = None
) -> list[SourceVersion]:
    """Return each source's version. If a run holds the warehouse, it raises and does not wait.

    It goes by content whatever the gate does: a count or a maximum would miss an update. On a
    server that is the table's own version, and no row is read. `queries` stand for the sources that
    are no tables.
    """
    databases = read_only(graph.manifest.adapter.databases)
    for database in databases:
        if database.path and is_locked(database.path):
            raise WarehouseError(f"a run holds {database.path}", FailureKind.CONNECTION_FAILED)
    # A run may take the lock between that look and this one.
    give_up = Event()
    give_up.set()
    with (
        graph.manifest.adapter.open(databases, lambda message: None, give_up) as warehouse,
        warehouse.session() as session,
    ):
        catalog = warehouse.catalog()
        resolver = Resolver(graph, catalog, lambda name: None, {}, warehouse.dialect)
        hidden = Tags()
        if graph.manifest.adapter.hides_values():
            hidden = in_production(graph, catalog).with_inputs().hidden_anywhere
        salt = Salt(graph.manifest.adapter, (lambda c: bool(hidden.of(c))) if hidden else None)
        observer = Observer(catalog, {}, str, {}, salt)
        return [_version(t, (queries or {}).get(t), resolver, observer, session) for t in tables]


def _version(
    table: TableName, query: Query | None, resolver: Resolver, observer: Observer, session: Session
) -> SourceVersion:
    if not (query or resolver.exists(table)):
        return SourceVersion(table, None, problems=("it does not exist",))
    inputs = resolver.of_query(query) if query else resolver.behind(table)
    opaque = (
        obstacle.construct for obstacle in inputs.obstacles if obstacle.hazard is Hazard.OPAQUE
    )
    problems = [f"a change behind this goes unseen: {construct}" for construct in opaque]
    try:
        for name in inputs.tables if session.can(Capability.CHECKSUMS) else ():
            columns = observer.table(name).columns_among(session, inputs.tables[name])
            if left_out := [column.name for column in columns if not session.can_checksum(column)]:
                problems.append(f"a change in {', '.join(left_out)} alone goes unseen")
                kept = (column.name for column in columns if column.name not in left_out)
                inputs.tables[name] = frozenset(map(fold, kept))
    except WarehouseError as error:
        return SourceVersion(table, None, problems=(error.message,))

    facts, rows = [], None
    for seen in observer.inputs(session, Probe(inputs, Evidence.CONTENT, None), {}):
        if isinstance(seen, Unobserved):
            return SourceVersion(table, None, problems=(seen.cause.message,))
        # Writing the same rows again, or moving the project, is no change.
        facts.append(seen.model_dump(mode="json", exclude={"build_id", "key"}))
        if isinstance(seen, TableEvidence) and not (inputs.views or query):
            rows = seen.rows
    described: tuple[RockyColumn, ...] = ()
    with suppress(WarehouseError):
        described = () if query else as_shown(observer.table(table).columns(session))
    return SourceVersion(table, digest(facts)[:32], rows, tuple(problems), described)
