"""Traces each output of a query to the columns of its tables.

The SQL does not say which table has which column, so this is a best guess, with doubts where
there is more than one. The gate does not rest on it: see `reads.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocky_engine.sql import tree
from rocky_engine.sql.functions import COUNTS
from rocky_engine.sql.names import fold
from rocky_engine.sql.origins import (
    Origins,
    all_origins,
    counted,
    doubted,
    origins_of,
    stronger,
    through,
)
from rocky_engine.sql.query import EVERY_COLUMN, NO_TABLE, Flow, Origin, Output, stems
from rocky_engine.sql.scope import Scope, Scopes, Source


class Lineage:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        # That of a SELECT grows item by item, since an item may use the aliases before it.
        self._outputs: dict[tree.QueryNode | None, list[Output]] = {}
        self._columns: dict[Source, list[Output]] = {}

    def outputs(self, query: tree.QueryNode) -> list[Output]:
        if query in self._outputs:
            return self._outputs[query]
        outputs = self._outputs[query] = []
        for cte in query.ctes:
            self.outputs(cte.query)
        if isinstance(query, tree.SetOperation):
            outputs += _combine([self.outputs(branch) for branch in query.branches], query.by_name)
        elif isinstance(query, tree.Select):
            self._of_sources(self._scopes.joined(query.source))
            for item in filter(self._scopes.of.__contains__, query.items):
                outputs += self._item(item)
        return outputs

    def pivoted(self) -> Origins:
        """The columns whose values a PIVOT turns into column names."""
        pivots = (node for node in self._scopes.of if isinstance(node, tree.PivotColumn))
        named = (p.on if p.named_by == "data" else p.values for p in pivots if p.named_by)
        return self._of_all(node for nodes in named for node in nodes)

    def _item(self, item: tree.Item) -> list[Output]:
        value, name = item.value, item.name
        if isinstance(value, tree.Star):
            return self._star(value)
        # An alias with a backslash is a pattern for the names of COLUMNS(...).
        spreads = (isinstance(value, tree.Call) and value.role == "generator") or "\\" in item.alias
        return [Output(name, self._of(value), _transform(value), spreads=spreads)]

    def _star(self, star: tree.Star) -> list[Output]:
        scope = self._scopes.of[star]
        sources: Sequence[Source] = scope.sources
        if star.relation:
            sources = [s for s in scope.visible() if s.alias == fold(star.relation[-1])]
        outputs = self._of_sources(sources)
        changed = [Output(item.alias, self._of(item.value), "expression") for item in star.replaced]
        if star.is_dynamic or not sources:
            struct = () if sources else self._named(star.relation or ("",), scope)
            origins = through("expression", all_origins(outputs))
            return [Output(None, origins | doubted({*struct, *all_origins(changed)}), "expression")]
        changed += [Output(new, self._named(old[-1:], scope)) for old, new in star.renamed]
        dropped = {fold(parts[-1]) for parts in (*star.excluded, *(old for old, _ in star.renamed))}
        dropped |= {fold(item.alias) for item in star.replaced}
        kept = (output for output in outputs if fold(output.name or "") not in dropped)
        return [replace(output, excluded=output.excluded | dropped) for output in kept] + changed

    # FROM clauses

    def _of_sources(self, sources: Iterable[Source]) -> list[Output]:
        outputs = []
        for source in sources:
            if source not in self._columns:
                self._columns[source] = _renamed(self._of_source(source), source.node.columns)
            outputs += self._columns[source]
        return outputs

    def _of_source(self, source: Source) -> list[Output]:
        if source.table is not None:
            return [Output(EVERY_COLUMN, frozenset([Origin(source.table, EVERY_COLUMN, "direct")]))]
        if cte := source.cte:
            outputs = self.outputs(cte.query)
            return _renamed(_recurring(outputs) if cte.is_recursive else outputs, cte.columns)
        match node := source.node:
            case tree.Derived():
                return self.outputs(node.query)
            case tree.Values():
                origins = self._of_all(value for row in node.rows for value in row.operands)
                return [Output(None, origins) for _ in node.rows[0].operands]
            case tree.Generated():
                origins = through("expression", self._of_all(tree.children(node.rows)))
                return _opaque_outputs(origins, node.columns)
            case tree.Pivot():
                return self._pivot(node)
        return _opaque_outputs(frozenset(), node.columns)

    def _pivot(self, node: tree.Pivot) -> list[Output]:
        kept = self._of_sources(self._scopes.joined(node.source))
        origins = self._of_all([*node.aggregates, *node.on])
        if not node.aggregates:
            origins |= doubted(all_origins(kept))
        if node.groups:
            inside = self._scopes.of[(*node.aggregates, *node.on)[0]]
            kept = [Output(column, self._named((column,), inside)) for column in node.groups]
        return [*kept, Output(None, through("expression", origins), "expression")]

    # Expressions

    def _of_all(self, nodes: Iterable[tree.Node]) -> Origins:
        return frozenset().union(*map(self._of, nodes))

    def _of(self, node: tree.Node) -> Origins:
        match node:
            case tree.Column():
                return self._named(node.parts, self._scopes.of[node])
            case tree.Constant():
                return frozenset()
            case tree.Call():
                # A receiver named `main` is the schema of a built-in function.
                is_schema = node.receiver and node.receiver.parts == ("main",)
                parts = (c for c in tree.children(node) if not (is_schema and c is node.receiver))
                origins = through(_transform(node), self._of_all(parts))
                return counted(origins) if node.name in COUNTS else origins
            case tree.Window():
                # PARTITION BY only groups the rows, as GROUP BY does.
                groups = counted(self._of_all(node.partition))
                return groups | self._of_all([*node.order, *node.offsets])
            case tree.Star():
                return through("expression", all_origins(self._star(node)))
            case tree.Subquery():
                return through("expression", all_origins(self.outputs(node.query)))
            case tree.Position() | tree.Unknown():
                row = all_origins(self._of_sources(self._scopes.of[node].visible()))
                return through("expression", row | self._of_all(tree.children(node)))
        origins = self._of_all(tree.children(node))
        return through(_transform(node), origins) if isinstance(node, tree.Expression) else origins

    def _column_of(self, source: Source, name: str) -> Origins:
        if source.table is not None and not source.node.columns and EVERY_COLUMN not in name:
            return frozenset([Origin(source.table, name, "direct")])  # the same, much sooner
        outputs = self._of_sources([source])
        named = origins_of(name, outputs, by_star=False)
        known = _unnamed(name, outputs, ()) if named is None else named
        return _or_nowhere(name, known) | _rivals(name, outputs, named is not None)

    def _named(self, parts: tuple[str, ...], start: Scope) -> Origins:
        """Where a column reference comes from."""
        for source in start.visible() if len(parts) > 1 else ():
            for index, part in enumerate(parts[:-1]):
                if fold(part) == source.alias:
                    found = self._column_of(source, parts[index + 1])
                    return found if index + 2 == len(parts) else through("expression", found)
        # `alias.total` names another item of the select list.
        is_alias = len(parts) > 1 and fold(parts[0]) == "alias"
        doubts = doubted(self._named(parts[1:], start)) if is_alias else frozenset()
        name, known = parts[0], None
        for scope in start.outwards():
            selected = self._outputs.get(scope.query, ())
            if not (scope.sources or selected):
                continue
            outputs = self._of_sources(scope.sources)
            named = origins_of(name, outputs, by_star=False)
            here = _unnamed(name, outputs, selected) if named is None else named
            doubts |= _rivals(name, outputs, named is not None)
            if known is None:
                known = here
            elif here:
                doubts |= doubted(here)  # the inner tables may lack the column
            if named is not None:
                break
            # A relation's name, where a column's would stand, is its whole row.
            if whole := [source for source in scope.sources if source.alias == fold(parts[-1])]:
                doubts |= doubted(all_origins(self._of_sources(whole)))
        found = _or_nowhere(name, known) | doubts
        return found if len(parts) == 1 else through("expression", found)


def _transform(node: tree.Expression) -> str:
    match node:
        case tree.Column():
            return "direct"
        case tree.Cast():
            return stronger("try_cast" if node.is_try else "cast", _transform(node.value))
        case tree.Call(role="aggregate"):
            return f"aggregation: {node.name.removesuffix('_star')}"
    return "expression"


def _or_nowhere(name: str, origins: Origins | None) -> Origins:
    """A column that comes from no table is known by its name, so that its uses can be found."""
    return origins or frozenset([Origin(NO_TABLE, fold(name), "direct", flow=Flow.DOUBT)])


def _rivals(name: str, outputs: Sequence[Output], is_named: bool) -> Origins:
    """What else a name may stand for, since the warehouse makes up some names and merges others."""
    if is_named:
        return doubted(origins_of(name, outputs, by_star=True) or ())
    alike = set(stems(fold(name)))
    rivals = [
        output
        for output in outputs
        if output.name is None
        or (output.spreads and origins_of(name, outputs, by_star=True) is None)
        or (alike and fold(output.name) in alike)
    ]
    return doubted(all_origins(rivals)) if rivals else frozenset()


def _unnamed(name: str, outputs: Iterable[Output], aliases: Iterable[Output]) -> Origins | None:
    """Where a name comes from that no output of the FROM clause has."""
    # A table's own column wins over an alias, but whether it has one is not known here.
    starred = origins_of(name, outputs, by_star=True)
    aliased = origins_of(name, aliases, by_star=False)
    return aliased if starred is None else starred | (aliased or frozenset())


def _recurring(outputs: list[Output]) -> list[Output]:
    """Each round of a recursive query can move a value to another column."""
    anywhere = doubted(all_origins(outputs))
    return [replace(output, origins=output.origins | anywhere) for output in outputs]


def _opaque_outputs(origins: Origins, names: Sequence[str]) -> list[Output]:
    """The columns of a relation that says nothing about them, beyond the names it was given."""
    unknown = Origin(NO_TABLE, EVERY_COLUMN, "direct", flow=Flow.DOUBT)
    return [Output(name, origins) for name in names] or [Output(EVERY_COLUMN, origins | {unknown})]


def _renamed(outputs: list[Output], names: Sequence[str]) -> list[Output]:
    if not names:
        return [*outputs]
    if any(output.name == EVERY_COLUMN for output in outputs[: len(names)]):
        unknown = through("expression", all_origins(outputs))
        return [*(Output(name, unknown) for name in names), *outputs]
    if len(names) > len(outputs):
        # One output is several columns, so the positions are unknown.
        unknown = doubted(all_origins(outputs))
        return [*(Output(name, unknown) for name in names), Output(None, unknown, "expression")]
    named = [replace(output, name=name) for output, name in zip(outputs, names, strict=False)]
    return [*named, *outputs[len(names) :]]


def _combine(branches: list[list[Output]], by_name: bool) -> list[Output]:
    """The outputs of a set operation, each with the origins it has in any branch."""
    combined = list(branches[0])
    stars = {(output.name, output.excluded) for branch in branches for output in branch}
    only_stars = {len(branch) for branch in branches} == {1} and len(stars) == 1
    for branch in branches[1:]:
        positional = not by_name and all(o.name != EVERY_COLUMN for o in combined + branch)
        for index, output in enumerate(combined):
            if positional:
                more = all_origins(branch[index : index + 1])
            else:
                name = output.name or ""
                named = origins_of(name, branch, by_star=False)
                more = named or origins_of(name, branch, by_star=True) or frozenset()
            if by_name:
                if output.name != EVERY_COLUMN:
                    more |= _rivals(name, branch, named is not None)
            elif only_stars and not positional:
                more |= doubted(output.origins | all_origins(branch), Flow.ORDER)
            elif not positional or len(branch) != len(combined):
                more |= doubted(all_origins(branch))
            combined[index] = replace(output, origins=output.origins | more)
        if by_name:
            known = {fold(output.name or "") for output in combined}
            combined += [output for output in branch if fold(output.name or "") not in known]
    return combined
