"""The columns of a query's result, and what puts NULL in them, from those of its tables.

Only a NULL that the SQL itself brings in counts: a source's column may well hold none.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from rocky_engine.sql import tree
from rocky_engine.sql.names import fold
from rocky_engine.sql.scope import Scopes, Source

# The type of a select list's item, given a way to get that of a column from its dotted name.
TypeOf = Callable[[tree.Item, Callable[[Sequence[str]], str | None]], str | None]

_OUTER_JOIN = "it comes from the optional side of an outer join"


@dataclass(frozen=True)
class ShapeColumn:
    name: str
    type: str | None = None
    null_cause: str | None = None  # what puts NULL in it, where that can be shown


@dataclass(frozen=True)
class InferredColumns:
    columns: tuple[ShapeColumn, ...] = ()
    complete: bool = False  # it has these columns, in this order, and no others

    @classmethod
    def of(cls, types: dict[str, str | None]) -> "InferredColumns":
        return cls(tuple(ShapeColumn(name, kind) for name, kind in types.items()), complete=True)

    def find(self, name: str) -> ShapeColumn | None:
        return next((column for column in self.columns if fold(column.name) == fold(name)), None)


def infer_columns(
    root: tree.QueryNode, tables: Sequence[InferredColumns], type_of: TypeOf
) -> InferredColumns:
    """`tables` has an entry for each of `Query.tables`."""
    scopes, known = Scopes(root), dict[tree.QueryNode, InferredColumns]()

    def of_query(query: tree.QueryNode) -> InferredColumns:
        if query not in known and isinstance(query, tree.SetOperation):
            known[query] = _combined([of_query(branch) for branch in query.branches], query)
        elif query not in known and isinstance(query, tree.Select):
            sources = (s for s in scopes.joined(query.source) if not s.only_filters)
            known[query] = _Select(query, {s: of_source(s) for s in sources}, type_of).columns()
        return known[query]

    def of_source(source: Source) -> InferredColumns:
        shape = InferredColumns()
        if source.table is not None:
            shape = tables[source.table]
        elif cte := source.cte:
            shape = _renamed(shape if cte.is_recursive else of_query(cte.query), cte.columns)
        elif isinstance(source.node, tree.Derived):
            shape = of_query(source.node.query)
        return _renamed(shape, source.node.columns)

    return of_query(root)


class _Select:
    def __init__(
        self, select: tree.Select, shapes: dict[Source, InferredColumns], type_of: TypeOf
    ) -> None:
        self._select = select
        self._shapes = shapes
        self._type_of = type_of
        joins = list(_joins(select.source))
        merging = [join for join in joins if join.kind not in ("semi", "anti")]
        self._merged = {fold(name) for join in merging for name in join.using}
        self._is_natural = any(join.method == "natural" for join in merging)
        # The columns in conditions, which may drop a NULL.
        strict = [join for join in joins if join.kind not in ("left", "right", "full")]
        conditions = (select.where, select.having, select.qualify, *(join.on for join in strict))
        self._tested = [column.parts for column in tree.columns_in(*conditions)]
        self._tested += [(name,) for join in strict for name in join.using]

    def columns(self) -> InferredColumns:
        columns: list[ShapeColumn] = []
        complete = True
        for item in self._select.items:
            if isinstance(item.value, tree.Star):
                shape = self._star(item.value)
            elif _may_expand(item.value):
                shape = InferredColumns()
            else:
                # DuckDB names an unnamed expression after its text, which no contract can list.
                column = self._item(item.name or f"#{len(columns) + 1}", item)
                shape = InferredColumns((column,), complete=True)
            columns += shape.columns
            complete &= shape.complete
        return InferredColumns(tuple(columns), complete)

    def _item(self, name: str, item: tree.Item) -> ShapeColumn:
        cause = self._null_cause(item.value)
        if cause and not isinstance(item.value, tree.Column):
            names = {fold(name), *(column.name for column in tree.columns_in(item))}
            cause = None if any(fold(parts[-1]) in names for parts in self._tested) else cause
        return ShapeColumn(name, self._type_of(item, lambda parts: self._named(parts).type), cause)

    def _star(self, star: tree.Star) -> InferredColumns:
        sources = [s for s in self._shapes if [*map(fold, star.relation)] in ([], [s.alias])]
        if star.is_dynamic or any(len(parts) > 1 for parts in star.excluded) or not sources:
            return InferredColumns()
        columns: dict[str, ShapeColumn] = {}
        complete = True
        for source in sources:
            for name in (column.name for column in self._shapes[source].columns):
                if fold(name) not in columns:
                    # After a table of unknown columns, the first of that name may be one of those.
                    columns[fold(name)] = self._of(source, name) if complete else ShapeColumn(name)
                elif not self._is_merged(name):
                    complete = False  # DuckDB gives the second a numbered name
            complete &= self._shapes[source].complete
        columns |= {fold(item.alias): self._item(item.alias, item) for item in star.replaced}
        dropped = {fold(parts[-1]) for parts in star.excluded}
        names = {fold(old[-1]): new for old, new in star.renamed}
        kept = (
            replace(c, name=names.get(k, c.name)) for k, c in columns.items() if k not in dropped
        )
        return InferredColumns(tuple(kept), complete)

    def _holders(self, parts: Sequence[str]) -> list[Source]:
        """The sources that a column reference may point into."""
        if len(parts) > 1:
            return [source for source in self._shapes if source.alias == fold(parts[-2])]
        certain = [source for source, shape in self._shapes.items() if shape.find(parts[0])]
        return certain or [source for source, shape in self._shapes.items() if not shape.complete]

    def _named(self, parts: Sequence[str]) -> ShapeColumn:
        holders = self._holders(parts)
        return self._of(holders[0], parts[-1]) if len(holders) == 1 else ShapeColumn(parts[-1])

    def _of(self, source: Source, name: str) -> ShapeColumn:
        if self._is_merged(name):
            return ShapeColumn(name)
        column = self._shapes[source].find(name) or ShapeColumn(name)
        cause = _OUTER_JOIN if source.is_optional else column.null_cause
        # A name that is no source's may be an alias for any of them.
        if cause and any(source in (self._holders(parts) or [source]) for parts in self._tested):
            cause = None
        return replace(column, null_cause=cause)

    def _is_merged(self, name: str) -> bool:
        return self._is_natural or fold(name) in self._merged

    def _null_cause(self, value: tree.Expression) -> str | None:
        match value:
            case tree.Constant("null"):
                return "the SQL selects NULL for it"
            case tree.Column(parts):
                return self._named(parts).null_cause
            case tree.Cast(is_try=True):
                return "TRY_CAST gives NULL for a value that does not convert"
            case tree.Cast(inner):
                return self._null_cause(inner)
            case tree.Call("nullif"):
                return "NULLIF gives NULL for equal arguments"
            case tree.Operation("case", [*pairs, otherwise]):
                # A branch that names a column may be guarded by its condition.
                branches = (*pairs[1::2], otherwise)
                if any(isinstance(b, tree.Constant) and b.kind == "null" for b in branches):
                    return "its CASE has a NULL branch or no ELSE"
        return None


def _joins(relation: tree.Relation | None) -> Iterator[tree.Join]:
    if isinstance(relation, tree.Join):
        yield from (*_joins(relation.left), *_joins(relation.right), relation)


def _may_expand(value: tree.Expression) -> bool:
    """COLUMNS(...) and the UNNEST of a struct give several columns, whatever their alias."""
    unnests = isinstance(value, tree.Call) and value.name == "unnest"
    return unnests or any(isinstance(n, tree.Star) and n.is_dynamic for n in tree.walk(value))


def _renamed(shape: InferredColumns, names: Sequence[str]) -> InferredColumns:
    if names and not shape.complete:
        return InferredColumns(tuple(map(ShapeColumn, names)))
    renamed = [replace(c, name=name) for c, name in zip(shape.columns, names, strict=False)]
    return replace(shape, columns=(*renamed, *shape.columns[len(names) :]))


def _combined(branches: list[InferredColumns], node: tree.SetOperation) -> InferredColumns:
    """The first branch names the columns. A type is known where all branches agree on it."""
    first, complete = branches[0], all(branch.complete for branch in branches)
    groups: list[list[ShapeColumn]]
    if node.by_name:
        names = {fold(c.name): c.name for branch in branches for c in branch.columns}.values()
        groups = [[b.find(name) or ShapeColumn(name) for b in branches] for name in names]
    elif complete:
        groups = [list(group) for group in zip(*(b.columns for b in branches), strict=False)]
    else:
        groups = [[ShapeColumn(column.name)] for column in first.columns]
    columns = []
    for group in groups:
        agreed = len({column.type for column in group}) == 1
        causes = (c.null_cause for c in group if c.null_cause and node.operator == "union")
        kind = group[0].type if agreed else None
        columns.append(ShapeColumn(group[0].name, kind, next(causes, None)))
    return InferredColumns(tuple(columns), complete if node.by_name else first.complete)
