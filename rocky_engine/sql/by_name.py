"""Tells whether a query's columns can be followed by name alone, and which may go unread."""

from collections.abc import Collection, Iterator

from rocky_engine.sql import tree
from rocky_engine.sql.names import fold
from rocky_engine.sql.scope import Scopes


def selects_of(query: tree.QueryNode) -> list[tree.Select]:
    return [node for node in _with_branches(query) if isinstance(node, tree.Select)]


def _with_branches(query: tree.QueryNode) -> Iterator[tree.QueryNode]:
    yield query
    for branch in query.branches if isinstance(query, tree.SetOperation) else ():
        yield from _with_branches(branch)


def read_by_name(root: tree.QueryNode) -> Iterator[tree.QueryNode]:
    """The queries whose columns are read by their names. A subquery's value is not."""
    yield root
    for node in tree.walk(root, into_subqueries=False):
        if isinstance(node, tree.Cte | tree.Derived):
            yield node.query


def reads_unnamed(scopes: Scopes, by_name: list[tree.QueryNode]) -> bool:
    """Whether some column counts by its position, or as part of a whole row."""
    aliases = {source.alias for source in scopes.sources.values() if source.alias}
    # Such a star only hands columns on, to readers that name them.
    handing_on = {
        item.value
        for query in by_name
        if isinstance(query, tree.Select) and not (query.groups_by_all or _positions(query))
        for item in query.items
    }

    def is_unnamed(node: tree.Node) -> bool:
        match node:
            case tree.Star():
                return node.is_dynamic or node not in handing_on
            case tree.Column():
                return node.name in aliases and fold("".join(node.parts[-2:-1])) not in aliases
            case tree.SetOperation():
                is_even = len({len(select.items) for select in selects_of(node)}) == 1
                return node.operator != "union" or not node.is_all or node.by_name or not is_even
            case tree.Derived(tree.Select([tree.Item(tree.Star())], tree.Values())):
                return False  # it has no select list to lose a column from
            case tree.Cte() | tree.Derived() | tree.Table():
                return bool(node.columns)
            case tree.Join():
                return node.method == "natural"
        return isinstance(node, tree.Pivot) or picks_columns(node)

    return any(map(is_unnamed, scopes.of))


def picks_columns(node: tree.Node) -> bool:
    is_dynamic = isinstance(node, tree.Star) and node.is_dynamic
    return is_dynamic or isinstance(node, tree.Position | tree.Unknown)


def _positions(query: tree.QueryNode) -> float:
    """How many of its first columns the query uses without their names."""
    keys = [*(key.value for key in query.order), *query.distinct_on]
    if query.is_distinct or any(
        isinstance(k, tree.Operation) and k.operator == "all" for k in keys
    ):
        return float("inf")
    keys += query.group if isinstance(query, tree.Select) else ()
    numbers = (n for n in tree.walk(*keys) if isinstance(n, tree.Constant) and n.kind == "integer")
    return max((int(number.text) for number in numbers if number.text.isdecimal()), default=0)


def removable_columns(
    query: tree.QueryNode, macros: Collection[str]
) -> Iterator[tuple[tree.Item, ...]]:
    """Yield the columns that do not decide which rows there are, with an item for each branch."""
    selects = selects_of(query)
    fixed = max(map(_positions, _with_branches(query)))
    for position, column in enumerate(zip(*(select.items for select in selects), strict=True), 1):
        calls = [node for node in tree.walk(*column) if isinstance(node, tree.Call)]
        adds_rows = any(call.role == "generator" or call.name in macros for call in calls)
        pairs = zip(selects, column, strict=True)
        is_group_key = any(s.groups_by_all and not item.aggregates for s, item in pairs)
        if column[0].name and position > fixed and not (adds_rows or is_group_key):
            yield column


def role_of(node: tree.Node) -> str:
    return node.role if isinstance(node, tree.Call) else "scalar"


def names_in(*nodes: tree.Node) -> set[str]:
    """The columns and functions that these nodes name themselves."""
    names: set[str] = set()
    for node in nodes:
        match node:
            case tree.Column(parts) | tree.Join(using=parts):
                names.update(parts)
            case tree.Call(name) | tree.Operation(name) | tree.Constant("word", name):
                names.add(name)
            case tree.Star():
                names.update(node.relation, *node.excluded, *(old for old, _ in node.renamed))
                names.update(item.alias for item in node.replaced)
    return set(map(fold, names))
