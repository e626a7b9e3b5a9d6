"""One walk over a syntax tree, resolving each name in its scope.

Whatever a method does not know by name it still walks, so an unfamiliar clause can hide neither
a table nor a column nor a function.
"""

import re
from dataclasses import replace

from rocky_engine.errors import SqlError
from rocky_engine.sql import functions, purity
from rocky_engine.sql.names import fold
from rocky_engine.sql.notes import Notes
from rocky_engine.sql.parser import FROM_DATA, NO_LOCATION, Node, children
from rocky_engine.sql.query import (
    Call,
    FileRef,
    Finding,
    Hazard,
    Origin,
    Output,
    Query,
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
    recurring,
    renamed,
    settled,
    stronger,
    through,
    whole_table,
)
from rocky_engine.sql.source_text import SourceText

_DATA_FILE = re.compile(r"\.(csv|tsv|parquet|json|jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE)
_AGGREGATES = functions.AGGREGATES | functions.ORDERED_AGGREGATES
_LOAD_IT = "load the data into a table and read that"


class Walker:
    def __init__(self, source: SourceText) -> None:
        self._source = source
        self._notes = Notes(source)
        self._root: Node = {}

    def read(self, text: str, tree: Node) -> Query:
        self._root = tree
        return self._notes.query(text, tree, list(settled(self._query(tree, Scope({})))))

    # Queries

    def _query(self, node: Node, outer: Scope, *, only_exists: bool = False) -> list[Output]:
        scope = Scope(self._with_ctes(node, outer), outer)
        self._notes.impure(purity.of_relation(node), node)
        self._notes.impure(purity.of_modifiers(node["modifiers"]), {"of": node["modifiers"]})
        match node["type"]:
            case "SELECT_NODE":
                self._from(node["from_table"], scope)
                self._select_list(node, scope, only_exists)
                done = {"from_table", "select_list"}
            case "SET_OPERATION_NODE":
                self._notes.not_plain("a set operation", node["children"][-1])
                branches = [self._query(child, scope) for child in node["children"]]
                scope.selected = combine(branches, "BY_NAME" in node["setop_type"])
                done = {"children"}
            case "RECURSIVE_CTE_NODE":
                anchor = renamed(self._query(node["left"], scope), node["aliases"])
                name = fold(node["cte_name"])
                scope.ctes = {**scope.ctes, name: anchor, f"recurring.{name}": anchor}
                step = self._query(node["right"], scope)
                scope.selected = recurring(combine([list(anchor), step], by_name=False))
                done = {"left", "right"}
            case _:
                raise SqlError(
                    "the query changes data",
                    hint="a model only reads; its [strategy] decides how the result is stored",
                    line=self._source.line(node),
                )
        self._rest(node, scope, done | {"cte_map"})
        return scope.selected

    def _with_ctes(self, node: Node, outer: Scope) -> dict[str, tuple[Output, ...]]:
        """A CTE sees the ones before it. Its own name there means the table, unless it recurs."""
        ctes = dict(outer.ctes)
        for entry in node["cte_map"]["map"]:
            cte = entry["value"]
            self._notes.not_plain(f"the CTE {entry['key']}", cte)
            outputs = self._query(cte["query_node"], Scope(dict(ctes), outer))
            self._rest(cte, Scope(ctes, outer), {"query_node"})
            ctes[fold(entry["key"])] = renamed(outputs, cte["aliases"])
        return ctes

    def _select_list(self, node: Node, scope: Scope, only_exists: bool) -> None:
        if only_exists and _only_passes_rows_on(node):
            return
        for item in node["select_list"]:
            if item["class"] == "STAR":
                scope.selected += self._star(item, scope)
                continue
            name = item["alias"] or item.get("column_names", [None])[-1]
            if node is self._root:
                self._notes.output = name and fold(name)
            origins = self._expression(item, scope)
            # An alias with a backslash is a pattern for the names of COLUMNS(...).
            spreads = item.get("function_name") in functions.ROW_MULTIPLIERS or "\\" in (name or "")
            scope.selected.append(Output(name, origins, _transform(item), spreads=spreads))
            if node is self._root:
                self._notes.output = None

    def _star(self, node: Node, scope: Scope) -> list[Output]:
        relations = scope.relations
        if node["relation_name"]:
            name = fold(node["relation_name"])
            self._notes.reference([name], scope)
            relations = [relation for relation in scope.visible() if relation.alias == name]
        self._notes.read(relations, None)
        self._rest(node, scope, {"replace_list"})

        outputs = [output for relation in relations for output in relation.outputs]
        changed = [
            Output(entry["key"], self._expression(entry["value"], scope), "expression")
            for entry in node["replace_list"]
        ]
        if node["columns"] or not relations:
            struct = () if relations else scope.origins([node["relation_name"]])
            doubts = doubted({*struct, *all_origins(changed)})
            return [
                Output(None, through("expression", all_origins(outputs)) | doubts, "expression")
            ]
        dropped = {fold(name) for name in node["exclude_list"]}
        dropped |= {fold(entry["column"]) for entry in node["qualified_exclude_list"]}
        dropped |= {fold(entry["key"]) for entry in node["replace_list"]}
        for entry in node["rename_list"]:
            dropped.add(fold(entry["key"]["column"]))
            changed.append(Output(entry["value"], scope.origins([entry["key"]["column"]])))
        kept = [
            replace(output, excluded=output.excluded | dropped)
            for output in outputs
            if fold(output.name or "") not in dropped
        ]
        return kept + changed

    # FROM clauses

    def _from(self, node: Node, scope: Scope) -> None:
        """Add the relations of a FROM item to the scope. Each sees the ones to its left."""
        self._notes.impure(purity.of_relation(node), node)
        match node["type"]:
            case "EMPTY":
                pass
            case "JOIN":
                self._join(node, scope)
            case "BASE_TABLE":
                scope.relations.append(self._named_table(node, scope))
            case "SUBQUERY":
                self._notes.not_plain("a subquery in FROM", node)
                _add(scope, node, self._query(node["subquery"]["node"], scope))
            case "TABLE_FUNCTION":
                origins = self._table_function(node["function"], node, scope)
                _add(scope, node, opaque_outputs(origins, node["column_name_alias"]))
            case "EXPRESSION_LIST":
                self._notes.not_plain("a VALUES list", node)
                origins = self._rest(node, scope, set())
                _add(scope, node, [Output(None, origins) for _ in node["values"][0]])
            case "PIVOT":
                self._pivot(node, scope)
            case _:
                self._notes.opaque("DESCRIBE, SHOW or SUMMARIZE", "select from the table", node)
                _add(scope, node, opaque_outputs(self._rest(node, scope, set()), []))

    def _join(self, node: Node, scope: Scope) -> None:
        first = len(scope.relations)
        self._from(node["left"], scope)
        self._from(node["right"], scope)
        joined = scope.relations[first:]
        if node["ref_type"] == "NATURAL":
            self._notes.read(joined, None)
        for column in node["using_columns"]:
            if fold(column) == "rowid":
                self._notes.impure(purity.of_column(["rowid"]), node)
            self._notes.read(joined, column)
        self._rest(node, scope, {"left", "right"})

    def _named_table(self, node: Node, scope: Scope) -> FromItem:
        path, renames = node["qualified_name"]["path"], node["column_name_alias"]
        alias = fold(node["alias"] or path[-1])
        name = fold(".".join(path))
        if name in scope.ctes and (len(path) == 1 or fold(path[0]) == "recurring"):
            return FromItem(alias, renamed(scope.ctes[name], renames))

        span = self._source.table_name(node)
        if (
            len(path) == 1
            and _DATA_FILE.search(name)
            and self._source.token_at(span.start).text[0] == "'"
        ):
            self._notes.not_plain(f"the file {path[0]}", node)
            self._notes.files.append(FileRef(path[0], span, self._source.line_at(span.start)))
            return FromItem(alias, tuple(opaque_outputs(frozenset(), renames)))
        if self._source.follows_bracket(span.start):
            self._notes.not_plain("a nested join", node)
        if node["at_clause"]:
            self._notes.opaque("time travel", "read the table as it is now", node)
            self._rest(node, scope, set())

        table = self._notes.table(node, span)
        relation = FromItem(alias, renamed([whole_table(table)], renames), table)
        if renames:
            self._notes.read([relation], None)  # they are matched by position
        return relation

    def _table_function(self, call: Node, node: Node, scope: Scope) -> Origins:
        name, line = fold(call["function_name"]), self._source.line(node)
        self._notes.not_plain(f"the table function {name}()", node)
        finding = None
        if name in functions.FILE_READERS:
            self._files(call, line)
        elif name not in functions.GENERATORS:
            construct = f"{name}() is an unknown table function"
            finding = Finding(Hazard.OPAQUE, construct, _LOAD_IT, line)
        self._notes.calls.append(Call(name, len(call["arguments"]), line, finding))
        return through("expression", self._rest(call, scope, set()))

    def _files(self, call: Node, line: int) -> None:
        paths = [argument["expression"] for argument in call["arguments"][:1]]
        if paths and paths[0].get("function_name") == "list_value":
            paths = [argument["expression"] for argument in paths[0]["arguments"]]
        for path in paths:
            if path.get("literal", {}).get("kind") == "STRING":
                span = self._source.string_literal(path)
                self._notes.files.append(FileRef(path["literal"]["text"], span, line))
            else:
                self._notes.opaque("a computed file path", "write the path as a string", path)

    def _pivot(self, node: Node, scope: Scope) -> None:
        self._notes.not_plain("PIVOT" if node["aggregates"] else "UNPIVOT", node)
        inner = Scope(scope.ctes, scope)
        self._from(node["source"], inner)
        origins = self._rest(node, inner, {"source"})
        if not node["aggregates"]:
            origins |= doubted(all_origins(o for each in inner.relations for o in each.outputs))
        for column in node["groups"]:
            self._notes.read(inner.relations, column)
        if node["groups"]:
            kept = [Output(column, inner.origins([column])) for column in node["groups"]]
        else:
            self._notes.read(inner.relations, None)  # it groups by every other column
            kept = [output for relation in inner.relations for output in relation.outputs]
        _add(scope, node, [*kept, Output(None, through("expression", origins), "expression")])

    def _pivot_column(self, node: Node, scope: Scope) -> Origins:
        """One item after a PIVOT's ON. The parser has put a subquery's values in a COALESCE."""
        on = self._rest(node, scope, {"entries"})
        listed = self._rest(node, scope, {"pivot_expressions"})
        match node["entries"]:
            case [{"star_expr": {"literal": {"text": text}}}] if text == FROM_DATA:
                self._notes.pivoted |= on
            case [{"star_expr": {"type": "OPERATOR_COALESCE"}}]:
                self._notes.pivoted |= listed
        return on | listed

    # Expressions

    def _rest(self, node: Node, scope: Scope, done: set[str]) -> Origins:
        """Walk every part of a node but the keys in `done`."""
        found: set[Origin] = set()
        for child in children([value for key, value in node.items() if key not in done]):
            found |= self._expression(child, scope)
        return frozenset(found)

    def _expression(self, node: Node, scope: Scope) -> Origins:
        match node:
            case {"class": "CONSTANT"}:
                return frozenset()
            case {"class": "COLUMN_REF"}:
                parts = [fold(part) for part in node["column_names"]]
                self._notes.impure(purity.of_column(parts), node)
                self._notes.reference(parts, scope)
                self._notes.qualifier(node, parts, scope)
                return scope.origins(node["column_names"])
            case {"class": "STAR"}:
                if _is_order_by_all(node):
                    return frozenset()
                return through("expression", all_origins(self._star(node, scope)))
            case {"class": "POSITIONAL_REFERENCE"}:
                self._notes.read(scope.visible(), None)
                return through(
                    "expression", all_origins(o for r in scope.relations for o in r.outputs)
                )
            case {"class": "FUNCTION" | "WINDOW"}:
                origins = through(_transform(node), self._call(node, scope))
                is_count = fold(node["function_name"]) in functions.COUNTS
                return counted(origins) if is_count else origins
            case {"class": "SUBQUERY"}:
                self._notes.not_plain("a subquery", node)
                only_exists = node["subquery_type"] == "EXISTS"
                outputs = self._query(node["subquery"]["node"], scope, only_exists=only_exists)
                origins = all_origins(outputs) | self._rest(node, scope, {"subquery"})
                return through("expression", origins)
            case {"class": "PARAMETER"}:
                raise SqlError(
                    "the query has a prepared-statement parameter",
                    hint="use @var(name) instead",
                    line=self._source.line(node),
                )
            case {"pivot_expressions": _}:
                return self._pivot_column(node, scope)
            case {"cte_map": _}:
                return all_origins(self._query(node, scope))
        origins = self._rest(node, scope, set())
        return through(_transform(node), origins) if "class" in node else origins

    def _call(self, node: Node, scope: Scope) -> Origins:
        name, line = fold(node["function_name"]), self._source.line(node)
        impurity = purity.of_function(node)
        finding = Finding(Hazard.IMPURE, *impurity, line) if impurity else None
        self._notes.calls.append(Call(name, len(node["arguments"]), line, finding))
        if name in functions.ROW_MULTIPLIERS:
            self._notes.not_plain("UNNEST", node)
        # A window's PARTITION BY only groups the rows, as GROUP BY does.
        groups = [counted(self._expression(each, scope)) for each in node.get("partitions", ())]
        origins = self._rest(node, scope, {"partitions"}).union(*groups)
        # In `title.upper()` the parser takes the column for a schema.
        receiver = [fold(part) for part in node["qualified_name"]["path"][:-1]]
        if receiver and receiver != ["main"]:
            self._notes.impure(purity.of_column(receiver), node)
            origins |= scope.origins(receiver)
        if receiver:
            self._notes.reference(receiver, scope)
        return origins


def _transform(node: Node) -> str:
    match node["class"]:
        case "COLUMN_REF":
            return "direct"
        case "CAST":
            return stronger("try_cast" if node["try_cast"] else "cast", _transform(node["child"]))
        case "FUNCTION" if node["function_name"] in _AGGREGATES:
            return f"aggregation: {node['function_name'].removesuffix('_star')}"
    return "expression"


def _only_passes_rows_on(select: Node) -> bool:
    """Whether the select list is a plain `*` that no other clause can group by or refer to."""
    star, *others = select["select_list"]
    return (
        star["class"] == "STAR"
        and not others
        and not any(star[key] for key in ("columns", "replace_list", "exclude_list", "rename_list"))
        and not any(select[key] for key in ("modifiers", "group_expressions", "having", "qualify"))
        and select["aggregate_handling"] == "STANDARD_HANDLING"
    )


def _is_order_by_all(node: Node) -> bool:
    return node["columns"] and not node["expr"] and node["query_location"] == NO_LOCATION


def _add(scope: Scope, node: Node, outputs: list[Output]) -> None:
    named = renamed(outputs, node.get("column_name_alias", []))
    scope.relations.append(FromItem(fold(node["alias"]), named))
