"""Reads the columns of a query off its syntax tree. What is in doubt is left unknown."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from rocky_engine.features.scratch.expression_types import ExpressionTypes
from rocky_engine.features.scratch.shape import InferredColumns, ShapeColumn
from rocky_engine.sql.names import fold
from rocky_engine.sql.parser import Node, children

Tables = Mapping[tuple[str, ...], InferredColumns]  # by folded name, as written

_PADDED_SIDES = {"LEFT": (False, True), "RIGHT": (True, False), "FULL": (True, True)}
_OUTER_JOIN = "it comes from the optional side of an outer join"


@dataclass
class _Relation:
    alias: str
    shape: InferredColumns
    padded: bool = False  # an outer join may fill its columns with NULL


@dataclass
class _From:
    relations: list[_Relation] = field(default_factory=list)
    merged: set[str] = field(default_factory=set)  # the columns of USING
    natural: bool = False
    filters: list[Node] = field(default_factory=list)  # conditions that may drop a NULL

    def holders(self, parts: list[str]) -> list[_Relation]:
        """The relations that a column reference may point into."""
        if len(parts) > 1:
            return [each for each in self.relations if each.alias == fold(parts[-2])]
        certain = [each for each in self.relations if each.shape.find(parts[0])]
        return certain or [each for each in self.relations if not each.shape.complete]

    def is_filtered(self, relation: _Relation) -> bool:
        tested = (parts for each in self.filters for parts in references(each))
        # A name that is no relation's may be an alias for any of them.
        return any(relation in (self.holders(parts) or [relation]) for parts in tested)

    def column(self, relation: _Relation, name: str) -> ShapeColumn:
        if self.natural or fold(name) in self.merged:
            return ShapeColumn(name)
        column = relation.shape.find(name) or ShapeColumn(name)
        cause = _OUTER_JOIN if relation.padded else column.null_cause
        return replace(column, null_cause=None if cause and self.is_filtered(relation) else cause)

    def resolve(self, reference: Node) -> ShapeColumn:
        parts = reference["column_names"]
        holders = self.holders(parts)
        return self.column(holders[0], parts[-1]) if len(holders) == 1 else ShapeColumn(parts[-1])


class QueryShapes:
    def __init__(self, tables: Tables, types: ExpressionTypes | None) -> None:
        self._tables = dict(tables)
        self._types = types

    def of(self, node: Node) -> InferredColumns:
        inner = QueryShapes(self._tables, self._types)
        for entry in node["cte_map"]["map"]:
            shape = inner.of(entry["value"]["query_node"])
            inner._tables[(fold(entry["key"]),)] = _renamed(shape, entry["value"]["aliases"])
        match node["type"]:
            case "SELECT_NODE":
                return inner._select(node)
            case "SET_OPERATION_NODE":
                return _combined([inner.of(child) for child in node["children"]], node)
        return InferredColumns()

    def _select(self, node: Node) -> InferredColumns:
        source = _From(filters=[node[k] for k in ("where_clause", "having", "qualify") if node[k]])
        self._from(node["from_table"], source)
        columns: list[ShapeColumn] = []
        complete = True
        for item in node["select_list"]:
            if item["class"] == "STAR":
                shape = self._star(item, source)
            elif _may_expand(item):
                shape = InferredColumns()
            else:
                # DuckDB names an unnamed expression after its text, which no contract can list.
                name = item["alias"] or item.get("column_names", [f"#{len(columns) + 1}"])[-1]
                shape = InferredColumns((self._column(name, item, source),), complete=True)
            columns += shape.columns
            complete &= shape.complete
        return InferredColumns(tuple(columns), complete)

    def _column(self, name: str, item: Node, source: _From) -> ShapeColumn:
        kind = self._types.of(item, lambda ref: source.resolve(ref).type) if self._types else None
        cause = _null_cause(item, source)
        if cause and item["class"] != "COLUMN_REF":
            tested = {fold(parts[-1]) for each in source.filters for parts in references(each)}
            if tested & {fold(name), *(fold(parts[-1]) for parts in references(item))}:
                cause = None
        return ShapeColumn(name, kind, cause)

    def _star(self, node: Node, source: _From) -> InferredColumns:
        alias = fold(node["relation_name"])
        relations = [each for each in source.relations if not alias or each.alias == alias]
        if node["columns"] or node["expr"] or node["qualified_exclude_list"] or not relations:
            return InferredColumns()
        dropped = set(map(fold, node["exclude_list"]))
        renames = {fold(each["key"]["column"]): each["value"] for each in node["rename_list"]}
        columns: dict[str, ShapeColumn] = {}
        complete = True
        for relation in relations:
            for name in (each.name for each in relation.shape.columns):
                # After a table of unknown columns, the first of that name may be one of those.
                known = source.column(relation, name) if complete else ShapeColumn(name)
                if fold(name) not in columns:
                    columns[fold(name)] = known
                elif not source.natural and fold(name) not in source.merged:
                    complete = False  # DuckDB gives the second a numbered name
            complete &= relation.shape.complete
        for entry in node["replace_list"]:
            columns[fold(entry["key"])] = self._column(entry["key"], entry["value"], source)
        kept = (
            replace(column, name=renames.get(key, column.name))
            for key, column in columns.items()
            if key not in dropped
        )
        return InferredColumns(tuple(kept), complete)

    def _from(self, node: Node, source: _From) -> None:
        shape, alias = InferredColumns(), node.get("alias", "")
        match node["type"]:
            case "EMPTY":
                return
            case "JOIN":
                self._join(node, source)
                return
            case "BASE_TABLE":
                path = node["qualified_name"]["path"]
                shape, alias = self._tables.get(tuple(map(fold, path)), shape), alias or path[-1]
            case "SUBQUERY":
                shape = self.of(node["subquery"]["node"])
        shape = _renamed(shape, node.get("column_name_alias", []))
        source.relations.append(_Relation(fold(alias), shape))

    def _join(self, node: Node, source: _From) -> None:
        padded = _PADDED_SIDES.get(node["join_type"].replace("OUTER", "FULL"))
        for side, pads in zip(("left", "right"), padded or (False, False), strict=True):
            first = len(source.relations)
            self._from(node[side], source)
            for relation in source.relations[first:]:
                relation.padded |= pads
        if node["join_type"] in ("SEMI", "ANTI"):
            del source.relations[first:]
        else:
            source.merged |= set(map(fold, node["using_columns"]))
            source.natural |= node["ref_type"] == "NATURAL"
        if not padded:
            source.filters += [node["condition"]] if node["condition"] else []
            source.filters += [
                {"class": "COLUMN_REF", "column_names": [name]} for name in node["using_columns"]
            ]


def _null_cause(node: Node, source: _From) -> str | None:
    """Only a NULL that the SQL itself brings in counts: a source's column may well hold none."""
    match node:
        case {"class": "CONSTANT", "literal": {"kind": "NULL_LITERAL"}}:
            return "the SQL selects NULL for it"
        case {"class": "COLUMN_REF"}:
            return source.resolve(node).null_cause
        case {"class": "CAST", "try_cast": True}:
            return "TRY_CAST gives NULL for a value that does not convert"
        case {"class": "CAST"}:
            return _null_cause(node["child"], source)
        case {"class": "FUNCTION"} if fold(node["function_name"]) == "nullif":
            return "NULLIF gives NULL for equal arguments"
        case {"class": "CASE"}:
            # A branch that names a column may be guarded by its condition.
            branches = [node["else_expr"], *(each["then_expr"] for each in node["case_checks"])]
            if any(each["class"] == "CONSTANT" and _null_cause(each, source) for each in branches):
                return "its CASE has a NULL branch or no ELSE"
    return None


def nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from nodes(child)


def references(node: Node) -> Iterator[list[str]]:
    return (each["column_names"] for each in nodes(node) if each.get("class") == "COLUMN_REF")


def _may_expand(item: Node) -> bool:
    """COLUMNS(...) and the UNNEST of a struct give several columns, whatever their alias."""
    unnests = fold(item.get("function_name", "")) == "unnest"
    return unnests or any(each.get("class") == "STAR" and each["columns"] for each in nodes(item))


def _renamed(shape: InferredColumns, names: list[str]) -> InferredColumns:
    if names and not shape.complete:
        return InferredColumns(tuple(map(ShapeColumn, names)))
    renamed = [replace(c, name=name) for c, name in zip(shape.columns, names, strict=False)]
    return replace(shape, columns=(*renamed, *shape.columns[len(names) :]))


def _combined(branches: list[InferredColumns], node: Node) -> InferredColumns:
    """The first branch names the columns. A type is known where all branches agree on it."""
    first, complete = branches[0], all(each.complete for each in branches)
    by_name = "BY_NAME" in node["setop_type"]
    groups: list[list[ShapeColumn]]
    if by_name:
        names = {fold(c.name): c.name for each in branches for c in each.columns}.values()
        groups = [[each.find(name) or ShapeColumn(name) for each in branches] for name in names]
    elif complete:
        groups = [list(group) for group in zip(*(b.columns for b in branches), strict=False)]
    else:
        groups = [[ShapeColumn(column.name)] for column in first.columns]
    columns = []
    for group in groups:
        agreed = len({column.type for column in group}) == 1
        causes = (c.null_cause for c in group if c.null_cause and "UNION" in node["setop_type"])
        kind = group[0].type if agreed else None
        columns.append(ShapeColumn(group[0].name, kind, next(causes, None)))
    return InferredColumns(tuple(columns), complete if by_name else first.complete)
