"""One walk over sqlglot's tree, resolving each table's name in its scope.

Whatever a method does not know it still walks, so an unfamiliar clause cannot hide a table.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

from rocky_engine.sql.names import fold
from rocky_engine.sql.portable.text import TokenizedText
from rocky_engine.sql.portable.vocabulary import Vocabulary
from rocky_engine.sql.query import (
    USE_CONTENT,
    Finding,
    Hazard,
    Mention,
    Output,
    TableRef,
)
from rocky_engine.sql.scope import (
    FromItem,
    Origins,
    Scope,
    all_origins,
    combine,
    counted,
    doubted,
    opaque_outputs,
    qualifier_length,
    recurring,
    renamed,
    stronger,
    through,
    whole_table,
)
from rocky_engine.sql.tokens import Span

_READ_IT = "name a table or view directly"
# Evidence here is a version of the whole table, so nothing asks which columns are read.
_EVERY_COLUMN = frozenset([Mention(None, None)])

_Ctes = Mapping[str, tuple[Output, ...]]


@dataclass
class _SqlglotTable:
    node: exp.Table
    span: Span
    qualifiers: set[Span] = field(default_factory=set)


class SqlglotWalker:
    def __init__(self, text: TokenizedText, vocabulary: Vocabulary, dialect: str) -> None:
        self._text = text
        self._vocabulary = vocabulary
        self._is_snowflake = dialect == "snowflake"
        self._tables: list[_SqlglotTable] = []
        self.findings: list[Finding] = []
        self.pivoted: Origins = frozenset()

    def read(self, tree: exp.Expr) -> list[Output]:
        return self._query(tree, Scope({}))

    def tables(self) -> tuple[TableRef, ...]:
        return tuple(
            TableRef(
                parts=tuple(part.name for part in each.node.parts),
                span=each.span,
                line=self._text.line(each.node),
                alias=each.node.alias,
                takes_alias=not each.node.alias and not self._ends_in_clause(each),
                qualifiers=tuple(sorted(each.qualifiers)),
                mentions=_EVERY_COLUMN,
            )
            for each in self._tables
        )

    def _ends_in_clause(self, table: _SqlglotTable) -> bool:
        """No alias can follow the name in `TABLE t`, or come before a clause of time travel."""
        tokens = self._text.tokens
        before = bisect_right(tokens, table.span.start, key=lambda token: token.end) - 1
        return _travels(table.node) or tokens[before].is_word("TABLE")

    # Queries

    def _query(self, node: exp.Expr, outer: Scope, itself: _Ctes | None = None) -> list[Output]:
        """`itself` is the recursive CTE that `node` defines. Its first branch does not see it."""
        scope, done = Scope(self._with_ctes(node, outer), outer), {"with_"}
        match node:
            case exp.Select():
                sources = [node.args["from_"].this] if node.args.get("from_") else []
                for source in sources:
                    self._from(source, scope)
                self._joins(node, scope)
                for item in node.expressions:
                    scope.selected += self._item(item, scope)
                done |= {"from_", "joins", "laterals", "expressions"}
            case exp.SetOperation():
                self._not_plain("a set operation", node.expression)
                later = Scope({**scope.ctes, **(itself or {})}, scope)
                first = self._query(node.this, scope, itself)
                branches = [first, self._query(node.expression, later)]
                scope.selected = combine(branches, bool(node.args.get("by_name")))
                done |= {"this", "expression"}
            case exp.Subquery():
                scope.selected = self._query(node.this, scope, itself)
                done |= {"this"}
            case exp.Table():
                self._from(node, scope)
                return [output for each in scope.relations for output in each.outputs]
            case _:
                self._not_plain("a VALUES list", node)
                return opaque_outputs(self._rest(node, scope, done), [])
        self._rest(node, scope, done)
        return scope.selected

    def _with_ctes(self, node: exp.Expr, outer: Scope) -> _Ctes:
        """A CTE sees the ones before it. Its own name there means the table, unless it recurs."""
        ctes, clause = dict(outer.ctes), node.args.get("with_")
        if not clause:
            return ctes
        if clause.args.get("udfs"):
            self._opaque("a function declared in the query", "write its body in its place", clause)
        for cte in clause.expressions:
            name, columns = fold(cte.alias), cte.alias_column_names
            self._not_plain(f"the CTE {cte.alias}", cte)
            if self._needs_its_quotes([cte.args["alias"].this]):
                self._opaque(f"the name {cte.alias}, as it is written", "leave its quotes out", cte)
            body = cte.this.unnest()
            is_union_all = isinstance(body, exp.Union) and not body.args.get("distinct")
            # Snowflake does without the keyword.
            recurs = clause.recursive or (self._is_snowflake and is_union_all)
            itself = {name: tuple(opaque_outputs(frozenset(), columns))} if recurs else {}
            outputs = self._query(cte.this, Scope(dict(ctes), outer), itself)
            reads_itself = recurs and any(fold(t.name) == name for t in body.find_all(exp.Table))
            ctes[name] = renamed(recurring(outputs) if reads_itself else outputs, columns)
        return ctes

    def _item(self, item: exp.Expr, scope: Scope) -> list[Output]:
        star = item.this if isinstance(item, exp.Column) else item
        if not isinstance(star, exp.Star):
            name = item.alias_or_name if isinstance(item, exp.Alias | exp.Column) else None
            origins, spreads = (
                self._expression(item, scope),
                isinstance(item.unalias(), exp.Explode),
            )
            return [Output(name, origins, _transform(item), spreads=spreads)]
        relations = scope.relations
        if isinstance(item, exp.Column):
            self._qualifier(item, scope)
            relations = [each for each in scope.visible() if each.alias == fold(item.table)]
        outputs = [output for each in relations for output in each.outputs]
        left_out = {fold(each.name) for each in star.args.get("except_") or ()}
        if not relations or any(value for key, value in star.args.items() if key != "except_"):
            origins = all_origins(outputs) | self._rest(star, scope, set())
            if not relations and isinstance(item, exp.Column):
                origins |= doubted(scope.origins([item.table]))  # the fields of a struct
            return [Output(None, through("expression", origins), "expression")]
        kept = (each for each in outputs if fold(each.name or "") not in left_out)
        return [replace(each, excluded=each.excluded | left_out) for each in kept]

    # FROM clauses

    def _joins(self, node: exp.Expr, scope: Scope) -> None:
        for lateral in node.args.get("laterals") or ():
            self._from(lateral, scope)
        for join in node.args.get("joins") or ():
            self._from(join.this, scope)
            self._rest(join, scope, {"this"})

    def _from(self, node: exp.Expr, scope: Scope) -> None:
        """Add the relations of a FROM item to the scope. Each sees the ones to its left."""
        done, columns = {"this", "alias", "joins", "laterals"}, node.alias_column_names
        inner = node.this
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            relation = self._named_table(node, scope)
        elif isinstance(node, exp.Subquery) and isinstance(inner, exp.Table) and not node.alias:
            self._not_plain("a nested join", node)
            self._from(inner, scope)
            relation = FromItem("", ())
        elif isinstance(node, exp.Subquery) or isinstance(inner, exp.Subquery):
            self._not_plain("a subquery in FROM", node)
            relation = FromItem(fold(node.alias), renamed(self._query(inner, scope), columns))
        else:
            self._generator(node)
            origins = through("expression", self._rest(node, scope, done - {"this"}))
            relation = FromItem(fold(node.alias), tuple(opaque_outputs(origins, columns)))
            done = set(node.args)
        scope.relations.append(relation)
        origins = self._rest(node, scope, done)
        for pivot in node.args.get("pivots") or ():
            self._not_plain("UNPIVOT" if pivot.args.get("unpivot") else "PIVOT", pivot)
            if pivot.args.get("unpivot"):
                origins |= doubted(all_origins(relation.outputs))
            outputs = (*relation.outputs, Output(None, origins, "expression"))
            scope.relations[-1] = replace(relation, outputs=outputs)
        self._joins(node, scope)

    def _named_table(self, node: exp.Table, scope: Scope) -> FromItem:
        parts, columns = node.parts, node.alias_column_names
        alias = fold(node.alias_or_name)
        if len(parts) == 1 and fold(node.name) in scope.ctes:
            return FromItem(alias, renamed(scope.ctes[fold(node.name)], columns))
        if _travels(node):
            self._opaque("time travel", "read the table as it is now", node)
        if len(parts) > 3 or (node.catalog and not node.db) or self._needs_its_quotes(parts):
            self._opaque(f"the name {node.name}, as it is written", _READ_IT, node)
            return FromItem(alias, tuple(opaque_outputs(frozenset(), columns)))
        self._tables.append(_SqlglotTable(node, self._text.dotted(parts)))
        table = len(self._tables) - 1
        return FromItem(alias, renamed([whole_table(table)], columns), table)

    def _needs_its_quotes(self, parts: list[exp.Expr]) -> bool:
        """On Snowflake, "orders" is not the ORDERS that the engine would look at."""
        quoted = (part.name for part in parts if part.args.get("quoted"))
        return self._is_snowflake and any(name != name.upper() for name in quoted)

    def _generator(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Values | exp.Unnest):
            self._not_plain("a VALUES list" if isinstance(node, exp.Values) else "UNNEST", node)
            return
        function = node.this
        if isinstance(function, exp.Anonymous) and fold(function.name) == "table":
            function = function.expressions[0]
        index = self._text.index(function) if isinstance(function, exp.Func) else None
        name = "" if index is None else fold(self._text.tokens[index].text)
        if isinstance(function, exp.Unnest) or name in self._vocabulary.generators:
            self._not_plain(f"the table function {name or 'unnest'}()", node)
        else:
            construct = f"{name}() is an unknown table function" if name else "an unknown source"
            self._opaque(construct, _READ_IT, node)

    # Expressions

    def _rest(self, node: exp.Expr, scope: Scope, done: set[str]) -> Origins:
        """Walk every part of a node but the keys in `done`."""
        parts = (each for each in node.iter_expressions() if each.arg_key not in done)
        return _merged(self._expression(each, scope) for each in parts)

    def _expression(self, node: exp.Expr, scope: Scope) -> Origins:
        match node:
            case exp.Star() | exp.Column(this=exp.Star()):
                # As in to_json(struct(*)).
                rows = doubted(all_origins(o for each in scope.relations for o in each.outputs))
                if isinstance(node, exp.Star):
                    return rows | self._rest(node, scope, set())
                self._qualifier(node, scope)
                return rows | scope.origins([part.name for part in node.parts])
            case exp.Count() | exp.CountIf() | exp.ApproxDistinct():
                return counted(through(_transform(node), self._rest(node, scope, set())))
            case exp.Window(this=exp.Count()) | exp.Filter(this=exp.Count()):
                return counted(through(_transform(node), self._rest(node, scope, set())))
            case exp.Window():
                # PARTITION BY only groups the rows, as GROUP BY does.
                parts = ((e.arg_key, self._expression(e, scope)) for e in node.iter_expressions())
                found = (counted(each) if key == "partition_by" else each for key, each in parts)
                return through("expression", _merged(found))
            case exp.In(parent=exp.Pivot()):
                on, listed = self._expression(node.this, scope), self._rest(node, scope, {"this"})
                if node.find(exp.PivotAny):
                    self.pivoted |= on
                elif node.find(exp.Query):
                    self.pivoted |= listed
                return through("expression", on | listed)
            case exp.Column():
                self._qualifier(node, scope)
                return scope.origins([part.name for part in node.parts])
            case exp.Query() | exp.Table():
                self._not_plain("a subquery", node)
                return through("expression", all_origins(self._query(node, scope)))
            case exp.Unnest() | exp.Explode():
                self._not_plain("UNNEST", node)
        return through(_transform(node), self._rest(node, scope, set()))

    def _qualifier(self, column: exp.Column, scope: Scope) -> None:
        """Remember the `schema.table` of `schema.table.column`, which moves with the table."""
        parts = [fold(part.name) for part in column.parts]
        for relation in scope.visible() if len(parts) > 2 else ():
            if relation.table is None or self._tables[relation.table].node.alias:
                continue
            table = self._tables[relation.table]
            written = [fold(part.name) for part in table.node.parts]
            if count := qualifier_length(parts, written):
                table.qualifiers.add(self._text.dotted([*column.parts[:count]]))
                return

    def _not_plain(self, construct: str, node: exp.Expr) -> None:
        line = self._text.line(node)
        self.findings.append(Finding(Hazard.NOT_PLAIN, construct, USE_CONTENT, line))

    def _opaque(self, construct: str, advice: str, node: exp.Expr) -> None:
        self.findings.append(Finding(Hazard.OPAQUE, construct, advice, self._text.line(node)))


def _travels(table: exp.Table) -> bool:
    return any(table.args.get(key) for key in ("version", "when", "changes", "system_time"))


def _merged(groups: Iterable[Origins]) -> Origins:
    return frozenset().union(*groups)


def _transform(node: exp.Expr) -> str:
    match node:
        case exp.Column():
            return "direct"
        case exp.Alias() | exp.Paren():
            return _transform(node.this)
        case exp.Cast():
            kind = "try_cast" if isinstance(node, exp.TryCast) else "cast"
            return stronger(kind, _transform(node.this))
        case exp.AggFunc() if not isinstance(node.parent, exp.Window):
            return f"aggregation: {node.sql_name().lower()}"
    return "expression"
