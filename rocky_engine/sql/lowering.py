"""Lowers DuckDB's own syntax tree, as `json_serialize_sql` gives it, into ours.

Each method takes the fields that it understands out of a copy of its node. A field that is left
over with a value makes the query `Unknown`, so a newer DuckDB cannot slip a clause past analysis.
"""

import re
from bisect import bisect_left
from typing import Any

from rocky_engine.errors import SqlError
from rocky_engine.sql import functions, tree
from rocky_engine.sql.names import fold
from rocky_engine.sql.parser import FROM_DATA, NO_LOCATION, Json
from rocky_engine.sql.tokens import Span, Token, line_at
from rocky_engine.sql.tree import Constant, Expression, Item, Operation, Ordering, QueryNode

_DATA_FILE = re.compile(r"\.(csv|tsv|parquet|json|jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE)
# What DuckDB calls a subquery in FROM that has no alias.
_MADE_UP_ALIAS = re.compile(r"unnamed_subquery\d*", re.IGNORECASE)
_LOCATION = frozenset({"query_location", "query_location_length"})
# These repeat the parts of `qualified_name`.
_IGNORED = _LOCATION | {"catalog", "schema", "catalog_name", "schema_name", "table_name"}
# What every join says of itself, though only a NEAREST join means it.
_NEAREST_DEFAULTS = {"nearest_count": 1, "nearest_order_type": "ASCENDING"}
_JOIN_KINDS = {kind.upper(): kind for kind in ("inner", "left", "right", "full", "semi", "anti")}
_JOIN_METHODS = {"REGULAR": ""} | {m.upper(): m for m in ("natural", "cross", "asof", "positional")}
_GROUPINGS = {"STANDARD_HANDLING": "", "FORCE_AGGREGATES": "all"}
_CALL_FLAGS = ("distinct", "is_operator", "export_state", "ignore_nulls", "has_ignore_nulls")
_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "is distinct from",
    "COMPARE_NOT_DISTINCT_FROM": "is not distinct from",
    "COMPARE_BETWEEN": "between",
    "COMPARE_IN": "in",
    "COMPARE_NOT_IN": "not in",
    "CONJUNCTION_AND": "and",
    "CONJUNCTION_OR": "or",
    "OPERATOR_NOT": "not",
    "OPERATOR_IS_NULL": "is null",
    "OPERATOR_IS_NOT_NULL": "is not null",
    "OPERATOR_COALESCE": "coalesce",
    "OPERATOR_TRY": "try",
    "OPERATOR_UNPACK": "unpack",
    "GROUPING_FUNCTION": "grouping",
    "ARRAY_CONSTRUCTOR": "array",
    "ARRAY_EXTRACT": "element",
    "ARRAY_SLICE": "slice",
    "STRUCT_EXTRACT": "field",
}


def lower(text: str, tokens: list[Token], parsed: Json) -> tree.Tree:
    lowering = _Lowering(text, tokens)
    root = lowering.query(parsed)
    root.clauses += lowering.leftovers()
    return tree.Tree(text, tokens, root, functions.VOCABULARY)


class _Lowering:
    def __init__(self, text: str, tokens: list[Token]) -> None:
        self._text = text
        self._tokens = tokens
        self._starts = [token.start for token in tokens]
        self._opened: list[Json] = []
        self._claimed: set[int] = set()  # the keywords whose table has been found

    def _open(self, parsed: Json) -> Json:
        self._opened.append(node := parsed.copy())
        return node

    def _unwrap(self, node: Json, key: str, inner: str) -> Any:
        """Take out a field that is a node with one field of its own, and return that."""
        return self._open(node.pop(key)).pop(inner)

    def leftovers(self) -> tuple[Expression, ...]:
        # Lowering what is left opens more nodes, and this loop reaches those too.
        return tuple(
            tree.not_understood(key, (Constant("node", str(index)), self._any(value)), _at(node))
            for index, node in enumerate(self._opened)
            if not node.keys() <= _IGNORED
            for key, value in node.items()
            if value and key not in _IGNORED
        )

    def _any(self, value: Any) -> Expression:
        """Lower a value of any form, with the expressions and tables in it."""
        match value:
            case {"class": _}:
                return self._expression(value)
            case {"cte_map": _}:
                return tree.Subquery(self.query(value))
            case {"sample": _, "alias": _}:
                return tree.Subquery(tree.select_all(self._relation(value)))
            case dict():
                keys = (key for key in value if value[key] and key not in _LOCATION)
                return Operation(
                    "fields", tuple(Operation(k, (self._any(value[k]),)) for k in keys)
                )
            case list():
                return Operation("list", tuple(map(self._any, value)))
        return Constant("setting", str(value))

    # Queries

    def query(self, parsed: Json) -> QueryNode:
        node = self._open(parsed)
        ctes = tuple(map(self._cte, self._unwrap(node, "cte_map", "map")))
        query: QueryNode
        match node.pop("type"):
            case "SELECT_NODE":
                query = self._select(node)
            case "SET_OPERATION_NODE":
                operator, by_name, _ = fold(node.pop("setop_type")).partition("_by_name")
                branches = tuple(map(self.query, node.pop("children")))
                query = tree.SetOperation(operator, branches, node.pop("setop_all"), bool(by_name))
            case "RECURSIVE_CTE_NODE":
                del node["cte_name"], node["aliases"], node["key_targets"]  # the CTE has them too
                branches = (self.query(node.pop("left")), self.query(node.pop("right")))
                query = tree.SetOperation("union", branches, node.pop("union_all"))
            case _:
                raise SqlError(
                    "the query changes data",
                    hint="a model only reads; its [strategy] decides how the result is stored",
                    line=line_at(self._text, tree.offset(self._any(node)) or self._starts[0]),
                )
        query.ctes, query.clauses = ctes, self._sample(node)
        for modifier in node.pop("modifiers"):
            self._modify(query, self._open(modifier))
        return query

    def _cte(self, parsed: Json) -> tree.Cte:
        entry = self._open(parsed)
        node = self._open(entry.pop("value"))
        is_recursive = node["query_node"]["type"] == "RECURSIVE_CTE_NODE"
        query = self.query(node.pop("query_node"))
        if keys := self._expressions(node.pop("key_targets")):
            query.clauses += (Operation("using key", keys),)
        columns, options = tuple(node.pop("aliases")), (node.pop("materialized"),)
        return tree.Cte(entry.pop("key"), columns, query, is_recursive, options=options)

    def _select(self, node: Json) -> tree.Select:
        source, sets = node.pop("from_table"), node.pop("group_sets")
        if is_empty := source["type"] == "EMPTY":
            del self._open(source)["type"]
        group = self._expressions(node.pop("group_expressions"))
        has_sets = bool(sets) and (not group or sets != [[*range(len(group))]])
        return tree.Select(
            tuple(map(self._item, node.pop("select_list"))),
            None if is_empty else self._relation(source),
            self._optional(node.pop("where_clause")),
            group,
            bool(_known(node, "aggregate_handling", _GROUPINGS)),
            has_sets,
            self._optional(node.pop("having")),
            self._optional(node.pop("qualify")),
            options=(str(sets),) if has_sets else (),
        )

    def _modify(self, query: QueryNode, node: Json) -> None:
        """What is unknown, or comes twice, is left over."""
        match node["type"]:
            case "DISTINCT_MODIFIER":
                query.distinct_on += self._expressions(node.pop("distinct_on_targets"))
                query.is_distinct = not query.distinct_on
            case "ORDER_MODIFIER" if not (query.order or query.limit):
                query.order = self._order(node.pop("orders"))
                for key in query.order:
                    # Here ALL means the select list. In a call it means the columns of the tables.
                    value = key.value
                    if isinstance(value, tree.Star) and value.at is None and not value.pattern:
                        key.value = Operation("all")
            case "ORDER_MODIFIER" if query.limit:
                # It sorts the rows that a LIMIT in brackets has kept, so it chooses none.
                query.clauses += (Operation("order", (self._any(node.pop("orders")),)),)
            case "LIMIT_MODIFIER" if not query.limit:
                unit = (node.pop("limit_type"),)
                query.limit = tuple(
                    Operation(key, (self._expression(node.pop(key)),), options=unit)
                    for key in ("limit", "offset")
                    if node[key]
                )
            case _:
                return
        del node["type"]

    def _order(self, orders: list[Json]) -> tuple[Ordering, ...]:
        found = []
        for node in map(self._open, orders):
            options = (node.pop("type"), node.pop("null_order"))
            value = self._expression(node.pop("expression"))
            found.append(Ordering(value, options[0] == "DESCENDING", options=options))
        return tuple(found)

    def _sample(self, node: Json) -> tuple[Expression, ...]:
        sample = node.pop("sample", None)
        return (Operation("sample", (self._any(sample),), at=_at(node)),) if sample else ()

    # FROM clauses

    def _relation(self, parsed: Json) -> tree.Relation:
        node = self._open(parsed)
        alias, columns = node.pop("alias"), tuple(node.pop("column_name_alias", ()))
        clauses = self._sample(node)
        relation: tree.Relation
        match node.pop("type"):
            case "BASE_TABLE":
                relation = self._table(node, alias)
            case "JOIN":
                relation = self._join(node)
            case "SUBQUERY":
                relation = tree.Derived(self.query(self._unwrap(node, "subquery", "node")))
            case "TABLE_FUNCTION":
                call = self._expression(node.pop("function"))
                rows = call if isinstance(call, tree.Call) else tree.not_understood("FROM", (call,))
                if isinstance(call, tree.Call) and call.receiver:
                    call.options, call.receiver = (*call.options, *call.receiver.parts), None
                rows.at = _at(node)
                relation = tree.Generated(rows, options=(node.pop("with_ordinality"),))
            case "EXPRESSION_LIST":
                lists = map(self._expressions, node.pop("values"))
                relation = tree.Values(tuple(Operation("row", row) for row in lists))
            case "PIVOT":
                relation = self._pivot(node)
            case kind:
                parts = (self._any(node),)
                shown = tree.Unknown("DESCRIBE, SHOW or SUMMARIZE", "select from the table", parts)
                is_shown = kind == "SHOW_REF"
                relation = tree.Generated(shown if is_shown else tree.not_understood(kind, parts))
                node.clear()
        relation.alias, relation.columns, relation.at = alias, columns, _at(parsed)
        relation.clauses += clauses
        return relation

    def _table(self, node: Json, alias: str) -> tree.Table:
        parts, at = tuple(self._unwrap(node, "qualified_name", "path")), _at(node)
        index = self._after_keyword(parts) if at is None else bisect_left(self._starts, at)
        if index is None:
            return tree.Table(parts, None)
        if index + 2 < len(self._tokens) and self._tokens[index + 1].text == ":":
            index += 2  # `alias: table`
        is_string, version = self._tokens[index].text[0] == "'", node.pop("at_clause")
        return tree.Table(
            parts,
            self._dotted(index, len(parts)),
            takes_alias=not alias and at is not None,
            is_file=is_string and len(parts) == 1 and bool(_DATA_FILE.search(parts[0])),
            is_bracketed=self._tokens[index - 1].text == "(",
            clauses=(tree.time_travel((self._any(version),), at),) if version else (),
        )

    def _after_keyword(self, parts: tuple[str, ...]) -> int | None:
        """DuckDB records no location for the table of `TABLE t` and `SUMMARIZE t`."""
        for index, token in enumerate(self._tokens[:-1]):
            if token.is_word("TABLE", "SUMMARIZE", "DESCRIBE", "SHOW"):
                written = self._tokens[index + 1 : index + 2 * len(parts)]
                name = "".join(part.text.strip("\"'") for part in written)
                if fold(name) == fold(".".join(parts)) and index not in self._claimed:
                    self._claimed.add(index)
                    return index + 1
        return None

    def _dotted(self, index: int, count: int) -> Span:
        last = min(index + 2 * count - 2, len(self._tokens) - 1)
        return Span(self._tokens[index].start, self._tokens[last].end)

    def _join(self, node: Json) -> tree.Join:
        for key, default in _NEAREST_DEFAULTS.items():
            if node.get(key) == default:
                del node[key]
        return tree.Join(
            self._relation(node.pop("left")),
            self._relation(node.pop("right")),
            _known(node, "join_type", _JOIN_KINDS),
            _known(node, "ref_type", _JOIN_METHODS),
            self._optional(node.pop("condition")),
            tuple(node.pop("using_columns")),
            options=_flags(node, "is_implicit"),
        )

    def _pivot(self, node: Json) -> tree.Pivot:
        return tree.Pivot(
            self._relation(node.pop("source")),
            tuple(map(self._item, node.pop("aggregates"))),
            tuple(map(self._pivot_column, node.pop("pivots"))),
            tuple(node.pop("groups")),
            options=(str(node.pop("include_nulls")), *node.pop("unpivot_names")),
        )

    def _pivot_column(self, parsed: Json) -> tree.PivotColumn:
        node = self._open(parsed)
        column = tree.PivotColumn(self._expressions(node.pop("pivot_expressions")), ())
        column.options = (node.pop("pivot_enum"), *node.pop("unpivot_names"))
        for entry in map(self._open, node.pop("entries")):
            value = self._any(entry.pop("star_expr") or entry.pop("values"))
            column.values += (Item(value, entry.pop("alias")),)
        # These are what `parser` puts in the place of values that the SQL does not list.
        match column.values:
            case [Item(Constant(text=text))] if text == FROM_DATA:
                column.named_by = "data"
            case [Item(Operation("coalesce"))]:
                column.named_by = "subquery"
        return column

    # Expressions

    def _item(self, parsed: Json) -> Item:
        return Item(self._unnamed(parsed), parsed["alias"], parsed)

    def _expressions(self, nodes: list[Json]) -> tuple[Expression, ...]:
        return tuple([self._expression(node) for node in nodes])

    def _optional(self, parsed: Json | None) -> Expression | None:
        return self._expression(parsed) if parsed else None

    def _expression(self, parsed: Json) -> Expression:
        return _named(self._unnamed(parsed), parsed["alias"])

    def _unnamed(self, parsed: Json) -> Expression:
        node = self._open(parsed)
        kind, operator, _ = node.pop("class"), node.pop("type"), node.pop("alias")
        found = self._of_kind(kind, operator, node)
        if any(map(_MADE_UP_ALIAS.fullmatch, _dotted_name(found))):
            construct = "the name that DuckDB makes up for a subquery"
            found = tree.Unknown(construct, "give the subquery an alias", (found,))
        found.at = _at(parsed)
        return found

    def _of_kind(self, kind: str, operator: str, node: Json) -> Expression:
        match kind:
            case "COLUMN_REF":
                return self._column(node)
            case "CONSTANT":
                literal, start = self._open(node.pop("literal")), node["query_location"]
                span = Span(start, start + node["query_location_length"])
                form = literal.pop("kind").removesuffix("_LITERAL").lower()
                return Constant(form, literal.pop("text"), span)
            case "FUNCTION" | "WINDOW":
                return self._call(node, kind == "WINDOW")
            case "COMPARISON" | "BETWEEN" | "CONJUNCTION" | "OPERATOR" if operator in _OPERATORS:
                keys = ("left", "right", "input", "lower", "upper")
                operands = node.pop("children", None) or [node.pop(k) for k in keys if k in node]
                return Operation(_OPERATORS[operator], self._expressions(operands))
            case "CAST":
                value, target = self._expressions([node.pop("child"), node.pop("type_expr")])
                return tree.Cast(value, target, node.pop("try_cast"))
            case "TYPE":
                *schema, _ = self._unwrap(node, "qualified_name", "path")
                words = [Constant("word", word) for word in (node.pop("type_name"), *schema)]
                return Operation("type", (*words, *self._expressions(node.pop("children"))))
            case "CASE":
                checks = map(self._open, node.pop("case_checks"))
                pairs = [check.pop(key) for check in checks for key in ("when_expr", "then_expr")]
                return Operation("case", self._expressions([*pairs, node.pop("else_expr")]))
            case "STAR":
                return self._star(node)
            case "SUBQUERY":
                form = node.pop("subquery_type")
                query = self.query(self._unwrap(node, "subquery", "node"))
                subquery = tree.Subquery(query, form == "EXISTS", at=_at(node))
                test = node.pop("comparison_type")
                if form in ("SCALAR", "EXISTS"):
                    return subquery
                operands = (*self._expressions([node.pop("child")]), subquery)
                return Operation(fold(form), operands, options=(_OPERATORS.get(test) or test,))
            case "LAMBDA":
                operands = self._expressions([node.pop("lhs"), node.pop("expr")])
                return Operation("lambda", operands, options=(node.pop("syntax_type"),))
            case "COLLATE":
                collation = Constant("word", node.pop("collation"))
                return Operation("collate", (self._expression(node.pop("child")), collation))
            case "POSITIONAL_REFERENCE":
                return tree.Position(node.pop("index"))
            case "PARAMETER":
                raise tree.has_parameter(line_at(self._text, _at(node) or 0))
        unknown = tree.not_understood(operator, (Constant("class", kind), self._any(node)))
        node.clear()
        return unknown

    def _column(self, node: Json) -> tree.Column:
        column = tree.Column(tuple(node.pop("column_names")))
        if len(column.parts) > 2 and (at := _at(node)) is not None:
            index = bisect_left(self._starts, at)
            column.qualifiers = (self._dotted(index, 2), self._dotted(index, 3))
        return column

    def _star(self, node: Json) -> tree.Star:
        def name(entry: Json) -> tuple[str, ...]:
            return tuple(filter(None, entry.values()))

        def pairs(key: str) -> list[tuple[Any, Any]]:
            return [(pair.pop("key"), pair.pop("value")) for pair in map(self._open, node.pop(key))]

        relation, replaced = node.pop("relation_name"), pairs("replace_list")
        excluded = [(column,) for column in node.pop("exclude_list")]
        return tree.Star(
            (relation,) if relation else (),
            (*excluded, *map(name, node.pop("qualified_exclude_list"))),
            tuple(Item(self._expression(value), column, value) for column, value in replaced),
            tuple((name(old), new) for old, new in pairs("rename_list")),
            node.pop("columns"),
            self._optional(node.pop("expr")),
        )

    def _call(self, node: Json, is_window: bool) -> tree.Call:
        *receiver, _ = self._unwrap(node, "qualified_name", "path")
        written = node.pop("function_name")
        arguments = [
            _named(self._expression(argument.pop("expression")), argument.pop("name"))
            for argument in map(self._open, node.pop("arguments"))
        ]
        call = tree.Call(fold(written), tuple(arguments))
        call.receiver = tree.Column(tuple(receiver), at=_at(node)) if receiver else None
        call.filter = self._optional(node.pop("filter_expr" if is_window else "filter"))
        ordering = node if is_window else self._open(node.pop("order_bys"))
        ordering.pop("type", None)
        orders = ordering.pop("arg_orders" if is_window else "orders")
        call.order, call.options = self._order(orders), _flags(node, *_CALL_FLAGS)
        if written != call.name:
            call.options += (written,)
        if is_window:
            call.window = self._window(node)
        elif call.name in functions.EVERY_AGGREGATE:
            call.role = "aggregate"
        elif call.name in functions.ROW_MULTIPLIERS:
            call.role = "generator"
        match call.name, arguments:
            case "date_part", [Constant("string") as part, _]:
                part.kind = "word"  # the YEAR of extract(YEAR FROM day)
        return call

    def _window(self, node: Json) -> tree.Window:
        edges = (node.pop("start"), node.pop("end"))
        return tree.Window(
            self._expressions(node.pop("partitions")),
            self._order(node.pop("orders")),
            any(edge.endswith("_ROWS") for edge in edges),
            any("FOLLOWING" in edge for edge in edges),
            self._expressions([node.pop(key) for key in ("start_expr", "end_expr") if node[key]]),
            options=(*edges, node.pop("exclude_clause")),
        )


def _at(node: Json) -> int | None:
    location: int = node.get("query_location", NO_LOCATION)
    return None if location == NO_LOCATION else location


def _dotted_name(value: Expression) -> tuple[str, ...]:
    named = value.receiver if isinstance(value, tree.Call) else value
    if isinstance(named, tree.Column):
        return named.parts
    return named.relation if isinstance(named, tree.Star) else ()


def _named(value: Expression, name: str) -> Expression:
    """A named argument, or a field of a struct's type."""
    return Operation("named", (value,), options=(name,)) if name else value


def _known(node: Json, key: str, meanings: dict[str, str]) -> str:
    """Take a field out only if its value is one that we know."""
    return meanings[node.pop(key)] if node[key] in meanings else ""


def _flags(node: Json, *keys: str) -> tuple[str, ...]:
    return tuple([key for key in keys if node.pop(key, False)])
