"""Resolves the names of a tree: what is visible from each node, and which names mean CTEs.

Every analysis starts from this one answer. In

    WITH a AS (FROM raw.t) SELECT (SELECT max(x) FROM b) FROM a

`raw.t` and `b` are stored tables, and `x` sees `b` and then the CTE `a`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rocky_engine.sql.names import fold
from rocky_engine.sql.tree import (
    Column,
    Constant,
    Cte,
    Derived,
    Item,
    Join,
    Node,
    Pivot,
    QueryNode,
    Relation,
    Select,
    SetOperation,
    Star,
    Subquery,
    Table,
    children,
)


@dataclass(eq=False)
class Source:
    """An item of a FROM clause that is not a join."""

    node: Relation
    alias: str  # folded; a table without one goes by its own name
    cte: Cte | None = None  # what the name means, if not a stored table
    table: int | None = None  # its place in `Scopes.tables`
    is_optional: bool = False  # an outer join may fill its columns with NULL
    only_filters: bool = False  # it is the right side of a semi or an anti join


class Scope(NamedTuple):
    query: QueryNode | None  # the innermost one
    sources: tuple[Source, ...]
    ctes: Mapping[str, Cte]
    parent: "Scope | None"
    output: str | None  # inside an item of the outermost select list: that item's folded name

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def visible(self) -> list[Source]:
        found, scope = [*self.sources], self
        while scope.parent:
            scope = scope.parent
            found += scope.sources
        return found


class Scopes:
    def __init__(self, root: QueryNode) -> None:
        self.root = root
        self.of: dict[Node, Scope] = {}  # every node, each before those inside it
        self.sources: dict[Relation, Source] = {}
        self.tables: list[Table] = []  # the stored tables and views
        self._query(root, Scope(None, (), {}, None, None))

    def joined(self, relation: Relation | None) -> list[Source]:
        """The sources that a FROM item is made of."""
        if isinstance(relation, Join):
            return self.joined(relation.left) + self.joined(relation.right)
        return [self.sources[relation]] if relation else []

    def _query(
        self, node: QueryNode, outer: Scope, itself: Cte | None = None, *, in_exists: bool = False
    ) -> None:
        scope = self.of[node] = Scope(node, (), outer.ctes, outer, outer.output)
        # A CTE sees the ones before it. Its own name there means the table, unless it recurs.
        for cte in node.ctes:
            self.of[cte] = scope
            self._query(cte.query, scope, cte if cte.is_recursive else None)
            scope = scope._replace(ctes={**scope.ctes, fold(cte.name): cte})
        if isinstance(node, Select):
            scope = self._from(node.source, scope) if node.source else scope
            for item in () if in_exists and _only_passes_rows_on(node) else node.items:
                is_output = node is self.root and not isinstance(item.value, Star)
                output = item.name and fold(item.name)
                self._visit(scope._replace(output=output) if is_output else scope, item)
            self._visit(scope, node.where, *node.group, node.having, node.qualify)
        elif isinstance(node, SetOperation):
            first, *others = node.branches
            self._query(first, scope)
            if itself:
                # The later branches read a CTE that has the columns of the first.
                name, anchor = fold(itself.name), Cte(itself.name, itself.columns, first)
                ctes = {**scope.ctes, name: anchor, f"recurring.{name}": anchor}
                scope = scope._replace(ctes=ctes)
            for branch in others:
                self._query(branch, scope)
        self._visit(scope, *node.distinct_on, *node.order, *node.limit, *node.clauses)

    def _from(self, node: Relation, scope: Scope) -> Scope:
        """Return the scope with the sources of a FROM item. Each sees the ones to its left."""
        self.of[node] = scope
        if isinstance(node, Join):
            scope = self._from(node.right, self._from(node.left, scope))
            for source in self.joined(node.left) if node.kind in ("right", "full") else ():
                source.is_optional = True
            for source in self.joined(node.right):
                source.is_optional |= node.kind in ("left", "full")
                source.only_filters |= node.kind in ("semi", "anti")
            self._visit(scope, node.on, *node.clauses)
            return scope
        source = self.sources[node] = Source(node, fold(node.alias))
        if isinstance(node, Table):
            self._name(node, source, scope)
        elif isinstance(node, Derived):
            self._query(node.query, scope)
        elif isinstance(node, Pivot):
            inner = self._from(node.source, Scope(None, (), scope.ctes, scope, scope.output))
            self._visit(inner, *node.aggregates, *node.on)
        else:
            self._visit(scope, *(child for child in children(node) if child not in node.clauses))
        scope = scope._replace(sources=(*scope.sources, source))
        self._visit(scope, *node.clauses)
        return scope

    def _name(self, node: Table, source: Source, scope: Scope) -> None:
        source.alias = source.alias or fold(node.parts[-1])
        if len(node.parts) == 1 or fold(node.parts[0]) == "recurring":
            source.cte = scope.ctes.get(fold(".".join(node.parts)))
        if not (source.cte or node.is_file):
            source.table = len(self.tables)
            self.tables.append(node)

    def _visit(self, scope: Scope, *nodes: Node | None) -> None:
        for node in filter(None, nodes):
            self.of[node] = scope
            if isinstance(node, Subquery):
                self._query(node.query, scope, in_exists=node.is_exists)
            elif not isinstance(node, (Column, Constant)):
                self._visit(scope, *children(node))


def _only_passes_rows_on(select: Select) -> bool:
    """Whether the select list is a plain `*` that no other clause can group by or refer to."""
    match select.items:
        case [Item(Star(_, (), (), (), False))]:
            picks = select.is_distinct or select.distinct_on or select.order or select.limit
            return not (picks or select.is_grouped or select.having or select.qualify)
    return False
