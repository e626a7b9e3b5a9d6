"""A run's tags, with those kept in the warehouse, and which values it must hide."""

import base64
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from rocky_engine.adapters.delta.view import pin_of
from rocky_engine.adapters.facts import CatalogRelation, CatalogSnapshot, Macro, Stamp
from rocky_engine.errors import RunRefused, SqlError
from rocky_engine.gate.inputs import Resolver
from rocky_engine.gate.salt import Salt, salt_id
from rocky_engine.governance.classification import (
    Classifier,
    KeptTag,
    StoredDefinition,
    WarehouseDefinitions,
    own_tags,
)
from rocky_engine.governance.rules import tagged_but_absent
from rocky_engine.governance.tags import TagSet
from rocky_engine.model.graph import Check, Graph, RelationRef
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import SeedLoad
from rocky_engine.sql.analysis import analyze
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import EVERY_COLUMN, Hazard, Query
from rocky_engine.sql.views import renames_columns
from rocky_engine.state.evidence import TableHistory


class Privacy:
    def __init__(self, resolver: Resolver, history: Callable[[TableName], TableHistory]) -> None:
        self.graph, self._resolver, self._history = resolver.graph, resolver, history
        # The tags of the tables as the run finds them.
        self.before = Classifier(self.graph, InCatalog(resolver, self._stored_tags))
        self._hidden = self.before.with_inputs()

    def after(self, rows_from: Mapping[TableName, TableName | None]) -> Classifier:
        """Return the tags once these tables are built, each keeping the rows of a table or none.

        Rows that are kept keep their tags, even if the model no longer has them.
        """

        def packed(table: TableName) -> str:
            source = rows_from.get(table, table)
            return self._stored_tags(source) if source else ""

        return Classifier(self.graph, InCatalog(self._resolver, packed))

    @staticmethod
    def for_stamp(after: Classifier, name: str) -> str:
        """Return the tags that a model's new stamp must hold, packed."""
        return pack(after.to_keep(name))

    def _stored_tags(self, table: TableName) -> str:
        """Return a table's packed tags. The store has them if someone has replaced its comment."""
        relation = self._resolver.catalog.relations.get(table)
        baseline = self._history(table).baseline
        stamp = relation and (relation.stamp or Stamp.parse(baseline.stamp if baseline else None))
        return stamp.tags if stamp else ""

    def hides(self, relation: RelationRef, column: str) -> bool:
        return self._hides(self._hidden.of(relation).of(column))

    def hides_name(self, column: str) -> bool:
        """Return whether any table has a hidden column of this name."""
        return bool(self._hidden.hidden_anywhere.of(column))

    @cached_property
    def hidden(self) -> set[str]:
        """The names of what the run hides, by which the next run can tell if it hides more."""
        anywhere = self._hidden.hidden_anywhere
        return {
            *self._hidden.origins,
            *anywhere.named,
            *([EVERY_COLUMN] if anywhere.others else ()),
        }

    @cached_property
    def salt(self) -> Salt:
        return Salt(self.graph.manifest.adapter, self.hides_name if self.hidden else None)

    def refuse_unsalted_seeds(self) -> None:
        """Refuse a seed that only the warehouse shows to be classified.

        Its keys are made when compiling, and would let anyone test a guess at its file.
        """
        for name in self.graph.seeds:
            seed = self.graph.models[name].spec
            columns = self._hidden.origins_in(seed.target).named
            if columns and seed.seed and not has_salted_keys(seed):
                column, tags = next(iter(columns.items()))
                raise RunRefused(
                    f"the seed {name} has values that are classified only in what reads it through "
                    "a view, so the hash of its file would be stored without a salt",
                    hint=f'add `{column} = "{min(tag.name for tag in tags)}"` under '
                    f"[classification] in {seed.seed.sidecar}",
                    file=seed.file,
                )

    def hides_any(self, relation: RelationRef) -> bool:
        return self._hides(self._hidden.of(relation).every)

    def hidden_outputs(
        self, query: Query, relations: Sequence[RelationRef], names: Sequence[str]
    ) -> set[str]:
        tags = self._hidden.of_query(query, relations)
        return {name for name in names if self._hides(tags.of(name))}

    def has_stray_tag(self, name: str, columns: Sequence[str]) -> bool:
        """Return whether a model tags a name that is none of these, and so may mean any."""
        model = self.graph.models[name].spec
        own = own_tags(model)
        return any(self._hides(own[fold(c)]) for c in tagged_but_absent(model, columns))

    def hides_result(self, check: Check) -> bool:
        return self._hides(self._hidden.of_query(check.query, check.relations).every)

    def may_read_hidden(self, name: str) -> bool:
        """Return whether a statement that builds this model could fail on a classified value."""
        inputs = self._resolver.inputs(name)
        return (
            self.hides_any(name)
            or any(obstacle.hazard is Hazard.OPAQUE for obstacle in inputs.obstacles)
            or any(self.hides_any(view) for view in inputs.views)
            or any(
                self.hides_any(table)
                if columns is None
                else any(self.hides(table, column) for column in {*columns, *inputs.named_columns})
                for table, columns in inputs.tables.items()
            )
        )

    def _hides(self, tags: TagSet) -> bool:
        return self._hidden.hides(tags)


def has_salted_keys(seed: Model) -> bool:
    return isinstance(seed.strategy, SeedLoad) and bool(salt_id(seed.strategy.contents))


def pack(tags: Sequence[KeptTag]) -> str:
    """Return the tags as compressed text, because a stamp on a server must be short."""
    data = zlib.compress(json.dumps(tags).encode())
    return base64.urlsafe_b64encode(data).decode().rstrip("=") if tags else ""


def unpack(text: str) -> list[KeptTag]:
    """Return the tags in packed text. Text that is empty or damaged has none."""
    try:
        data = zlib.decompress(base64.urlsafe_b64decode(f"{text}==="))
        return [KeptTag(*fields) for fields in json.loads(data)]
    except (ValueError, TypeError, zlib.error):
        return []


def in_production(graph: Graph, catalog: CatalogSnapshot) -> Classifier:
    """Return the tags of the configured tables as they are now, for use outside a run."""

    def packed(table: TableName) -> str:
        relation = catalog.relations.get(table)
        return relation.stamp.tags if relation and relation.stamp else ""

    targets = {name: table for table, name in graph.owners.items()}
    resolver = Resolver(graph, catalog, targets.get, {}, graph.manifest.adapter.dialect.name)
    return Classifier(graph, InCatalog(resolver, packed))


class InCatalog(WarehouseDefinitions):
    """What an open warehouse adds to the project's tags: views, macros and the stamps' tags."""

    def __init__(self, resolver: Resolver, packed: Callable[[TableName], str]) -> None:
        """`packed` gives the tags in a table's stamp."""
        self._resolver, self._catalog, self._packed = resolver, resolver.catalog, packed
        located = ((resolver.locate(name), name) for name in resolver.graph.stored)
        self._models = {table: name for table, name in located if table}
        self._tables = {name: table for table, name in self._models.items()}

    def model_of(self, table: TableName) -> str | None:
        return self._models.get(table)

    def kept_by_model(self, name: str) -> Sequence[KeptTag]:
        return self._kept(self._tables[name]) if name in self._tables else ()

    def kept_by_table(self, table: TableName) -> Sequence[KeptTag]:
        """Return a table's kept tags, unless it is a model's, whose own tags may overrule them."""
        return () if table in self._models else self._kept(table)

    def _kept(self, table: TableName) -> Sequence[KeptTag]:
        packed = self._packed(table)
        return unpack(packed) if packed else ()

    def view(self, table: TableName) -> StoredDefinition | None:
        view: CatalogRelation | None = self._catalog.relations.get(table)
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

    def _read_by(self, query: Query, in_view: TableName | None) -> tuple[TableName, ...]:
        namespace = self._resolver.graph.manifest.adapter.namespace
        return tuple(
            self._resolver.resolve(ref.parts, in_view) or namespace.candidates(ref.parts)[0]
            for ref in query.tables
        )
