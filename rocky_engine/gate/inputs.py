"""Everything that a model's result depends on, seen through views, macros and ephemeral models."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.delta.view import pin_of
from rocky_engine.adapters.facts import CatalogSnapshot, Macro, Relation
from rocky_engine.errors import SqlError
from rocky_engine.hashing import digest
from rocky_engine.model.graph import CompiledModel, Graph
from rocky_engine.sql.analysis import analyze
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.paths import anchored, is_remote
from rocky_engine.sql.query import Call, Columns, Finding, Hazard, Query, union
from rocky_engine.sql.views import analyze_view, renames_columns


@dataclass(frozen=True)
class Obstacle:
    """Something in a model, or behind it, that stands in the way of a skip."""

    hazard: Hazard
    construct: str
    advice: str
    file: str | None
    line: int | None
    via: str | None = None  # the view, macro or ephemeral model that it is in


@dataclass(frozen=True)
class Missing:
    """A table that the model's SQL names and the catalog does not list."""

    table: TableName
    written: tuple[str, ...]
    model: str | None  # the unbuilt model that it belongs to
    file: str
    line: int


@dataclass
class Inputs:
    tables: dict[TableName, Columns] = field(default_factory=dict)  # with the columns read
    # Named by outputs that may go unused. Then their values do not count, but the SQL needs them.
    named_columns: set[str] = field(default_factory=set)
    views: dict[TableName, str] = field(default_factory=dict)  # with a hash of the definition
    macros: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # pattern to match: pattern as written
    indirect: set[TableName] = field(default_factory=set)  # named by a stored view or a macro
    parents: dict[TableName, str] = field(default_factory=dict)  # the model each is read as
    attached: set[TableName] = field(default_factory=set)  # in a file of [adapter.attach]
    obstacles: list[Obstacle] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)

    def name_of(self, table: TableName) -> str:
        """Evidence goes by the file, so only the name shows that two files traded catalogs."""
        return str(table) if table in self.attached else table.short


@dataclass(frozen=True)
class _Place:
    """Where the SQL being followed was written."""

    file: str | None
    via: str | None
    home: TableName | None = None  # the view whose schema its names resolve in first
    trusted: bool = False  # its owner asserts that it is pure
    path: tuple[object, ...] = ()  # the views and macros entered on the way here


@dataclass(frozen=True)
class Resolver:
    graph: Graph
    catalog: CatalogSnapshot
    locate: Callable[[str], TableName | None]  # where a stored model is read from
    planned: Mapping[TableName, str]  # the tables that this run writes, and their models
    dialect: str
    _view_queries: dict[TableName, Query] = field(default_factory=dict, init=False)

    def inputs(self, name: str) -> Inputs:
        walk = _InputWalk(self)
        model = self.graph.models[name]
        walk.model(model, None, _Place(model.spec.file, None))
        return walk.inputs

    def behind(self, table: TableName) -> Inputs:
        """What reading all of a table or view comes down to."""
        walk = _InputWalk(self)
        walk.table(table, None, _Place(None, None))
        return walk.inputs

    def of_query(self, query: Query) -> Inputs:
        """The same for a query whose names all mean tables."""
        walk = _InputWalk(self)
        walk.foreign(query, None, _Place(None, None))
        return walk.inputs

    def exists(self, table: TableName) -> bool:
        return table in self.planned or table in self.catalog.relations

    def meaning(self, parts: tuple[str, ...], home: TableName | None) -> TableName | None:
        """The table that a name stands for in SQL from the catalog, as in the view `home`."""
        candidates = list(self.graph.manifest.adapter.namespace.candidates(parts))
        if home and len(parts) < 3:
            schema = parts[0] if len(parts) == 2 else home.schema
            candidates.insert(0, TableName(home.catalog, schema, parts[-1]))
        if len(parts) == 2:
            candidates.append(TableName(parts[0], "main", parts[1]))
        return next(filter(self.exists, candidates), None)

    def view_query(self, table: TableName, view: Relation) -> Query:
        if table not in self._view_queries:
            self._view_queries[table] = analyze_view(
                str(view.definition), self.graph.manifest.adapter.dialect
            )
        return self._view_queries[table]


def timestamp_inputs(graph: Graph, name: str) -> tuple[str, ...]:
    """The other names that an appending model's timestamp has on its way from the sources."""
    strategy = graph.models[name].spec.strategy.appending
    if strategy is None:
        return ()
    own = fold(strategy.timestamp_column)
    names = {own, fold(strategy.filter_column or own).rpartition(".")[2]}
    for model in reversed(graph.inlined(name)):
        named = [output for output in model.query.outputs if fold(output.name or "") in names]
        names |= {fold(origin.column) for output in named for origin in output.origins}
    return tuple(sorted(names - {own}))


def _is_transparent(relation: Relation) -> bool:
    """The view of a Delta table stands for stored rows, and is judged as a table."""
    return relation.kind == "view" and not pin_of(relation)


def _view_digest(logic: str, view: TableName, read: Iterable[TableName | None]) -> str:
    """One of our views: its logic key has parents by name, so their tables are added, in order."""
    keys = [t.key[1:] if t.key[0] == view.key[0] else t.key for t in read if t]
    return digest(logic, keys)


class _InputWalk:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._graph = resolver.graph
        self._catalog = resolver.catalog
        attach = resolver.graph.manifest.adapter.attached
        self._attached = {fold(catalog): str(path) for catalog, path in attach.items()}
        self._seen: set[tuple[object, Columns, bool]] = set()
        self.inputs = Inputs()

    def model(self, model: CompiledModel, wanted: Columns, place: _Place) -> None:
        """Follow a model's own SQL. `wanted` are the outputs that its reader uses."""
        spec, query = model.spec, model.query
        if place.via:
            self._owner_says(model, place)
        reads = self._query(query, None if spec.surrogate_keys else wanted, place)
        for ref, relation, columns in zip(query.tables, model.relations, reads, strict=True):
            if isinstance(relation, str):
                self._parent(relation, columns, place, ref.line)
            elif self._resolver.exists(relation):
                self.table(relation, columns, place)
            else:
                self.inputs.missing.append(Missing(relation, ref.parts, None, spec.file, ref.line))
                self._unknown(relation.short, place, ref.line)
        for parent in model.parents:
            if parent not in model.relations:
                self._parent(parent, None, place, None)

    def _parent(self, name: str, columns: Columns, place: _Place, line: int | None) -> None:
        """`line` is None for a parent that is only in `depends_on`."""
        parent = self._graph.models[name]
        if parent.spec.is_ephemeral:
            self._inline(parent, columns, f"ephemeral model {name}", place)
            return
        table = self._resolver.locate(name)
        if table and self._resolver.exists(table):
            self.inputs.parents[table] = name
            self.table(table, columns, place)
            return
        if table and line:
            self.inputs.missing.append(Missing(table, table.parts, name, str(place.file), line))
        self._obstacle(Hazard.OPAQUE, f"upstream {name} has no table", f"build {name}", place, line)

    def _inline(self, model: CompiledModel, wanted: Columns, via: str, outer: _Place) -> None:
        trusted = outer.trusted or bool(model.spec.skip.deterministic)
        if self._first_visit(model.name, wanted, trusted):
            self.model(model, wanted, _Place(model.spec.file, via, None, trusted, outer.path))

    def _owner_says(self, model: CompiledModel, place: _Place) -> None:
        """What its owner knows to be volatile is volatile in its readers too."""
        for key in ("eligible", "deterministic"):
            if getattr(model.spec.skip, key) is False:
                self._obstacle(Hazard.IMPURE, f"`[skip] {key} = false`", "remove it", place, None)

    def table(self, table: TableName, columns: Columns, place: _Place) -> None:
        if table.key[0] in self._attached:
            self.inputs.attached.add(table)
        planned = self._resolver.planned.get(table)
        model = self._graph.models[planned] if planned else None
        if (model.spec if model else self._catalog.relations[table]).refreshes_itself:
            construct = f"{table.short} is refreshed by the warehouse, at times of its own"
            self._obstacle(Hazard.OPAQUE, construct, "read a view or a table", place, None)
        elif model and model.spec.is_view:
            logic = model.logic_key(table, self._resolver.dialect)
            self.inputs.views[table] = _view_digest(logic, table, self._tables_in_order(model.name))
            self._inline(model, columns, f"view {model.name}", place)
        elif not model and _is_transparent(self._catalog.relations[table]):
            self._stored_view(table, self._catalog.relations[table], columns, place)
        else:
            known = self.inputs.tables.get(table, frozenset())
            self.inputs.tables[table] = union([known, columns])

    def _stored_view(self, name: TableName, view: Relation, wanted: Columns, outer: _Place) -> None:
        # DuckDB stores a view regenerated, so one of ours goes by the logic key in its stamp.
        logic = view.stamp.logic if view.stamp else digest(view.definition)
        self.inputs.views.setdefault(name, logic)
        owner = self._graph.models.get(view.stamp.model) if view.stamp else None
        vouched = (
            owner is not None
            and bool(owner.spec.skip.deterministic)
            and owner.logic_key(name, self._resolver.dialect) == logic
        )
        trusted = outer.trusted or vouched
        place = _Place(None, f"view {name.short}", name, trusted, (*outer.path, name))
        if owner:
            self._owner_says(owner, place)
        if name in outer.path:
            self._obstacle(Hazard.OPAQUE, "a view that reads itself", "correct it", place, None)
        elif self._first_visit(name, wanted, trusted):
            try:
                query = self._resolver.view_query(name, view)
            except SqlError as error:
                self._unreadable(error, place)
                return
            if view.stamp:
                read = (self._resolver.meaning(ref.parts, name) for ref in query.tables)
                self.inputs.views[name] = _view_digest(logic, name, read)
            renames = renames_columns(str(view.definition), self._graph.manifest.adapter.dialect)
            self.foreign(query, None if renames else wanted, place)

    def _tables_in_order(self, name: str) -> Iterator[TableName | None]:
        """The table at each place in a model's SQL, as it would be rendered now."""
        for part in self._graph.inlined(name):
            for relation in part.relations:
                if not isinstance(relation, str):
                    yield relation
                elif not self._graph.models[relation].spec.is_ephemeral:
                    yield self._resolver.locate(relation)

    def foreign(self, query: Query, wanted: Columns, place: _Place) -> None:
        """Follow SQL from the catalog, whose names mean tables and never models."""
        for ref, columns in zip(query.tables, self._query(query, wanted, place), strict=True):
            if (
                place.home
                and len(ref.parts) < 3
                and not self._graph.manifest.adapter.can(Capability.VIEW_SCHEMA_LOOKUP)
            ):
                construct = f"the catalog does not say which {'.'.join(ref.parts)} is meant"
                self._obstacle(Hazard.OPAQUE, construct, "write its name in full", place, ref.line)
            elif table := self._resolver.meaning(ref.parts, place.home):
                self.inputs.indirect.add(table)
                self.table(table, columns, place)
            else:
                self._unknown(".".join(ref.parts), place, ref.line)

    def _query(self, query: Query, wanted: Columns, place: _Place) -> list[Columns]:
        """Follow all but a query's tables, and say which columns it reads from each of those."""
        for finding in query.findings:
            self._finding(finding, place)
        for file in query.files:
            self._file(file.pattern, file.line, place)
        # By the text, because read_csv and from_json take the name of a type in a string.
        for name in filter(fold(query.text).__contains__, self._catalog.types):
            # Its definitions do not say which catalog each is in.
            attached = sorted(self._attached.items())
            self.inputs.types[name] = digest(self._catalog.types[name], *attached)
        captures = False
        for call in query.calls:
            if call.name in self._catalog.macros:
                # A macro may multiply rows, so no output can be left out of account.
                wanted = None
                captures |= self._macros(call, place)
            else:
                self._finding(call.finding, place)
        for ref in query.tables if wanted is not None else ():
            self.inputs.named_columns |= {c for c, only_for in ref.mentions if c and only_for}
        return [None if captures else ref.columns_read(wanted) for ref in query.tables]

    def _file(self, pattern: str, line: int, place: _Place) -> None:
        if is_remote(pattern):
            # A URL may carry credentials, so only its scheme is repeated.
            construct = f"a remote file ({pattern.partition('://')[0]})"
            self._obstacle(Hazard.OPAQUE, construct, "read a local copy", place, line)
        else:
            root = self._graph.manifest.root
            self.inputs.files[anchored(pattern, root) if place.file else pattern] = pattern

    def _macros(self, call: Call, outer: _Place) -> bool:
        """Follow every macro of that name. True if one may read columns it was not handed."""
        macros = self._catalog.macros[call.name]
        self.inputs.macros[call.name] = digest(
            [(self._home(macro), macro.signature, macro.query) for macro in macros]
        )
        if macros[0].shadows_builtin:
            construct = f"the macro {call.name}() shadows a built-in function"
            self._obstacle(Hazard.IMPURE, construct, "rename the macro", outer, call.line)
            self._finding(call.finding, outer)
        if any(len(macro.parameters) > call.argument_count for macro in macros):
            construct = f"{call.name}() may rely on a default, which the catalog does not show"
            self._obstacle(Hazard.OPAQUE, construct, "pass every argument", outer, call.line)
        captures = [self._macro(macro, outer) for macro in macros]
        return any(captures)

    def _home(self, macro: Macro) -> str:
        catalog = fold(macro.catalog)
        return f"{catalog}.{macro.schema}" if catalog in self._attached else macro.schema

    def _macro(self, macro: Macro, outer: _Place) -> bool:
        if macro in outer.path:
            return False
        path = (*outer.path, macro)
        place = _Place(None, f"macro {macro.name}()", outer.home, outer.trusted, path)
        try:
            query = analyze(macro.query)
        except SqlError as error:
            self._unreadable(error, place)
            return True
        self.foreign(query, None, place)
        calls_more = any(call.name in self._catalog.macros for call in query.calls)
        names = query.loose_names
        return calls_more or names is None or not names <= set(macro.parameters)

    def _first_visit(self, what: object, wanted: Columns, trusted: bool) -> bool:
        size = len(self._seen)
        self._seen.add((what, wanted, trusted))
        return len(self._seen) > size

    def _finding(self, found: Finding | None, place: _Place) -> None:
        if found:
            self._obstacle(found.hazard, found.construct, found.advice, place, found.line)

    def _unknown(self, name: str, place: _Place, line: int) -> None:
        construct = f"{name} is not a table or view that can be observed"
        self._obstacle(Hazard.OPAQUE, construct, "copy it into a table", place, line)

    def _unreadable(self, error: SqlError, place: _Place) -> None:
        construct = f"SQL that cannot be analyzed ({error.message})"
        self._obstacle(Hazard.OPAQUE, construct, "make it a model", place, None)

    def _obstacle(
        self, hazard: Hazard, construct: str, advice: str, place: _Place, line: int | None
    ) -> None:
        obstacle = Obstacle(
            hazard, construct, advice, place.file, line if place.file else None, place.via
        )
        if (
            not (hazard is Hazard.IMPURE and place.trusted)
            and obstacle not in self.inputs.obstacles
        ):
            self.inputs.obstacles.append(obstacle)
