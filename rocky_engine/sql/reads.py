"""The columns that a query reads from each of its tables.

The SQL does not say which table has which column, so a name counts for every table that it could
belong to. That is never too few.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from rocky_engine.errors import SqlError
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import EVERY_COLUMN, Columns, Mention, Output, TableRef
from rocky_engine.sql.scope import Scope, Scopes, Source
from rocky_engine.sql.tokens import Span
from rocky_engine.sql.tree import (
    Call,
    Column,
    Constant,
    Item,
    Join,
    Operation,
    Pivot,
    Position,
    Select,
    Star,
    Table,
    Tree,
    Unknown,
)


class Reads:
    def __init__(self, tree: Tree, scopes: Scopes) -> None:
        self._tree = tree
        self._scopes = scopes
        self._mentions: list[set[Mention]] = [set() for _ in scopes.tables]
        self._qualifiers: list[set[Span]] = [set() for _ in scopes.tables]
        self._names: set[Mention] = set()
        everything = scopes.sources.values()
        for node, scope in scopes.of.items():
            match node:
                case Column():
                    self._reference(node.parts, scope)
                    if node.qualifiers:
                        self._qualifier(node, scope)
                case Item() | Call() | Operation() | Constant():
                    pass  # most nodes, which would otherwise be tried against every case
                case Star(relation=()):
                    self._read(scope.sources, None, scope.output)
                case Star():
                    self._reference(node.relation, scope)
                    self._read((), None, scope.output)
                    self._qualifier(node, scope)
                case Position():
                    self._read(scope.visible(), None, scope.output)
                case Unknown():
                    self._read(everything, None, scope.output)
                case Join():
                    for column in [None] if node.method == "natural" else node.using:
                        self._read(scopes.joined(node), column, scope.output)
                case Pivot():
                    # Without groups of its own, it groups by every other column.
                    for column in node.groups or [None]:
                        self._read(scopes.joined(node.source), column, scope.output)
                case Table() if node.columns and scopes.sources[node].table is not None:
                    self._read(scopes.joined(node), None, scope.output)  # matched by position
        for node in tree.unplaced:
            if isinstance(node, Column):
                self._read(everything, node.name, None)

    @property
    def names(self) -> Columns:
        """Every column name that the query mentions. None if it has a star."""
        names = {mention.column for mention in self._names}
        return None if None in names else frozenset(filter(None, names))

    def tables(self, separable: set[str]) -> tuple[TableRef, ...]:
        """`separable` are the outputs whose columns count only if the output is wanted."""
        return tuple(
            TableRef(
                parts=table.parts,
                span=(span := self._found(table.span, table)),
                line=self._tree.line_at(span.start),
                alias=table.alias,
                takes_alias=table.takes_alias,
                qualifiers=tuple(sorted(self._qualifiers[index])),
                mentions=frozenset(
                    mention if mention.only_for in separable else Mention(mention.column, None)
                    for mention in self._mentions[index]
                ),
            )
            for index, table in enumerate(self._scopes.tables)
        )

    def separable(self, outputs: Sequence[Output]) -> set[str]:
        """The outputs that no other part of the query depends on, unless a call multiplies rows."""
        root = self._scopes.root
        names = Counter(fold(output.name or EVERY_COLUMN) for output in outputs)
        if (
            not isinstance(root, Select)
            or root.is_grouped
            or any((root.is_distinct, root.distinct_on, root.order, root.limit, root.clauses))
            or EVERY_COLUMN in names
            or max(names.values(), default=0) > 1
            or any(mention.column is None and mention.only_for for mention in self._names)
        ):
            return set()
        return set(names) - {column for column, only_for in self._names if column != only_for}

    def _read(self, sources: Iterable[Source], column: str | None, output: str | None) -> None:
        """Count a column, or with None every column, as read from these sources."""
        mention = Mention(column and fold(column), output)
        self._names.add(mention)
        for source in sources:
            if source.table is not None:
                self._mentions[source.table].add(mention)

    def _reference(self, written: tuple[str, ...], scope: Scope) -> None:
        parts, visible = [fold(part) for part in written], scope.visible()
        # The first part may be a column, a struct included, of any table in sight.
        self._read(visible, parts[0], scope.output)
        # `alias.total` names another item of the select list, which then is not separable.
        if parts[0] == "alias" and len(parts) > 1:
            self._read((), parts[1], scope.output)
        for part, column in pairwise([*parts, None]):
            for source in visible:
                if part == source.alias:
                    self._read([source], column, scope.output)

    def _qualifier(self, node: Column | Star, scope: Scope) -> None:
        """Remember the `schema.table` of `schema.table.column`, which moves with the table."""
        written = node.parts if isinstance(node, Column) else (*node.relation, EVERY_COLUMN)
        for source in scope.visible() if node.qualifiers and len(written) > 2 else ():
            if source.table is None or source.node.alias:
                continue
            table = self._scopes.tables[source.table]
            parts, name = [*map(fold, written)], [*map(fold, table.parts)]
            for count, span in zip(range(2, len(parts)), node.qualifiers, strict=False):
                shared = min(count, len(name))
                if parts[count - shared : count] == name[-shared:]:
                    self._qualifiers[source.table].add(self._found(span, table))
                    return

    def _found(self, span: Span | None, table: Table) -> Span:
        """A splice must be exact, so a name that cannot be found in the text is an error."""
        if span is None:
            name = fold(".".join(table.parts))
            raise SqlError(
                f"cannot find where {name} is named in the SQL",
                hint=f"write it as SELECT * FROM {name}, with its schema",
                line=self._tree.line(table),
            )
        return span
