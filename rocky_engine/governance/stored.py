"""What an open warehouse adds to the project's tags: views, macros, and the tags of kept rows."""

import base64
import json
import zlib
from collections.abc import Callable, Mapping, Sequence

from rocky_engine.adapters.delta.view import pin_of
from rocky_engine.adapters.facts import CatalogSnapshot, Macro, Relation
from rocky_engine.errors import SqlError
from rocky_engine.gate.inputs import Resolver
from rocky_engine.governance.classification import Classifier
from rocky_engine.governance.definitions import KeptTag, StoredDefinition, WarehouseDefinitions
from rocky_engine.model.graph import Graph
from rocky_engine.sql.analysis import analyze
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import Query
from rocky_engine.sql.views import renames_columns


def pack(tags: Sequence[KeptTag]) -> str:
    """For a stamp, which on a server must be short."""
    data = zlib.compress(json.dumps(tags).encode())
    return base64.urlsafe_b64encode(data).decode().rstrip("=") if tags else ""


def unpack(text: str) -> list[KeptTag]:
    """Text that is empty, or that someone has damaged, has none."""
    try:
        data = zlib.decompress(base64.urlsafe_b64decode(f"{text}==="))
        return [KeptTag(*fields) for fields in json.loads(data)]
    except (ValueError, TypeError, zlib.error):
        return []


def in_production(graph: Graph, catalog: CatalogSnapshot) -> Classifier:
    """The tags of the configured tables as they are now, for a caller that is no run."""

    def packed(table: TableName) -> str:
        relation = catalog.relations.get(table)
        return relation.stamp.tags if relation and relation.stamp else ""

    targets = {name: table for table, name in graph.owners.items()}
    resolver = Resolver(graph, catalog, targets.get, {}, graph.manifest.adapter.dialect.name)
    return Classifier(graph, InCatalog(resolver, packed))


class InCatalog(WarehouseDefinitions):
    def __init__(
        self,
        resolver: Resolver,
        packed: Callable[[TableName], str],
        instead: Mapping[TableName, str] | None = None,
    ) -> None:
        """`packed` gives the tags in a table's stamp, and `instead` overrules it for some."""
        self._resolver, self._catalog = resolver, resolver.catalog
        self._packed, self._instead = packed, instead or {}
        located = ((resolver.locate(name), name) for name in resolver.graph.stored)
        self._models = {table: name for table, name in located if table}
        self._tables = {name: table for table, name in self._models.items()}

    def model_of(self, table: TableName) -> str | None:
        return self._models.get(table)

    def kept_by_model(self, name: str) -> Sequence[KeptTag]:
        return self._kept(self._tables[name]) if name in self._tables else ()

    def kept_by_table(self, table: TableName) -> Sequence[KeptTag]:
        """A model's own table is judged with the model, whose tags may overrule the kept ones."""
        return () if table in self._models else self._kept(table)

    def _kept(self, table: TableName) -> Sequence[KeptTag]:
        packed = self._instead[table] if table in self._instead else self._packed(table)
        return unpack(packed) if packed else ()

    def view(self, table: TableName) -> StoredDefinition | None:
        view: Relation | None = self._catalog.relations.get(table)
        if view is None or not view.definition or pin_of(view):
            return None
        try:
            query = self._resolver.view_query(table, view)
        except SqlError:
            return StoredDefinition(None, (), view.definition)
        renames = renames_columns(view.definition, self._resolver.graph.manifest.adapter.dialect)
        return StoredDefinition(query, self._read_by(query, table), view.definition, renames)

    def macros(self, name: str) -> Sequence[StoredDefinition]:
        return [self._macro(macro) for macro in self._catalog.macros.get(name, ())]

    def _macro(self, macro: Macro) -> StoredDefinition:
        try:
            query = analyze(macro.query)
        except SqlError:
            return StoredDefinition(None, (), macro.query, mixes_columns=True)
        names = query.loose_names
        captures = not macro.is_table and (names is None or not names <= set(macro.parameters))
        return StoredDefinition(query, self._read_by(query, None), macro.query, captures)

    def _read_by(self, query: Query, home: TableName | None) -> tuple[TableName, ...]:
        namespace = self._resolver.graph.manifest.adapter.namespace
        return tuple(
            self._resolver.meaning(ref.parts, home) or namespace.candidates(ref.parts)[0]
            for ref in query.tables
        )
