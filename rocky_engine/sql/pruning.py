"""Removes from a query the selected columns that nobody reads.

The result is compared and never run. Columns are followed by name alone, so a column stays if its
name occurs anywhere in what stays. A query that reads columns without naming them is left whole.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from rocky_engine.errors import SqlError
from rocky_engine.sql import tree
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import fold
from rocky_engine.sql.origins import stems
from rocky_engine.sql.query import Columns
from rocky_engine.sql.scope import Scopes
from rocky_engine.sql.tokens import Span, Token, outside_brackets, splice, split_at_commas

_AFTER_THE_LIST = (
    *("FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET"),
    *("FETCH", "USING", "LATERAL", "UNION", "INTERSECT", "EXCEPT", "MINUS"),
)


@dataclass(frozen=True)
class Pruned:
    sql: str
    names: Columns  # every name in what is left; None if its tables' columns may all be read


def prune(sql: str, wanted: Columns, dialect: Dialect, macros: Collection[str] = ()) -> Pruned:
    """Keep what the `wanted` outputs and the choice of rows depend on. None wants every output.

    >>> from rocky_engine.sql.dialects import DUCKDB
    >>> prune("SELECT b + 1 AS y, a FROM t WHERE c", frozenset("a"), DUCKDB).sql
    'SELECT a FROM t WHERE c'
    """
    if wanted is None:
        return Pruned(sql, None)
    parsed = dialect.parse(sql)
    scopes = Scopes(parsed.root)
    by_name = list(_read_by_name(parsed.root))
    if _reads_unnamed(scopes, by_name):
        return Pruned(sql, None)

    written = list(_written_lists(parsed.tokens))
    spans = {select: _spans(select, written) for query in by_name for select in _selects(query)}
    unread = [
        column
        for query in by_name
        if all(spans[select] for select in _selects(query))
        for column in _removable(query, macros)
    ]
    removable = {node for column in unread for node in tree.walk(*column)}
    needed = {*wanted, *_names(*parsed.unplaced, *(n for n in scopes.of if n not in removable))}

    def is_needed(column: tuple[tree.Item, ...]) -> bool:
        # DuckDB calls the second of two columns named x, x_1.
        names = needed.union(*map(stems, needed))
        return any(fold(item.name or "") in names for item in column)

    while live := [column for column in unread if is_needed(column)]:
        needed |= _names(*tree.walk(*(item for column in live for item in column)))
        unread = [column for column in unread if column not in live]

    data, edits = sql.encode(), []
    for query in by_name:
        columns = list(zip(*(select.items for select in _selects(query)), strict=True))
        if not any(column[0] in removable for column in columns):
            continue
        # The order of the columns that may go means nothing to their readers.
        kept = [index for index, column in enumerate(columns) if column not in unread]
        kept.sort(
            key=lambda n: fold(columns[n][0].name or "") if columns[n][0] in removable else ""
        )
        for select in _selects(query):
            texts = [data[slice(*spans[select][index])].decode() for index in kept]
            if not select.is_grouped and any(item.aggregates for item in select.items):
                texts.append("count(*)")  # it gives one row, whichever aggregates are left
            whole = Span(spans[select][0].start, spans[select][-1].end)
            edits.append((whole, ", ".join(texts) or "NULL"))
    return Pruned(splice(sql, edits), frozenset(needed))


def is_one_value(sql: str, dialect: Dialect) -> bool:
    """Whether a macro's body can neither add rows or columns to its caller, nor group its rows.

    >>> from rocky_engine.sql.dialects import DUCKDB
    >>> [is_one_value(f"SELECT {body} AS result", DUCKDB) for body in ("x + 1", "unnest(x)")]
    [True, False]
    """
    try:
        nodes = tree.walk(dialect.parse(sql).root)
    except SqlError:
        return False
    return not any(_role(node) != "scalar" or _picks_columns(node) for node in nodes)


def derived_from(
    sql: str, names: Collection[str], dialect: Dialect, *, alone: bool = False
) -> set[str]:
    """Return the columns, at any depth, that are computed from these columns or functions.

    With `alone`, leave out those that also read another column.

    >>> from rocky_engine.sql.dialects import DUCKDB
    >>> sorted(derived_from("SELECT a, b AS c FROM (SELECT a, now() AS b FROM t)", ["now"], DUCKDB))
    ['b', 'c']
    """
    queries = (n for n in tree.walk(dialect.parse(sql).root) if isinstance(n, tree.QueryNode))
    columns = [
        (fold(column[0].name), [*tree.walk(*column)])
        for query in queries
        for column in zip(*(select.items for select in _giving_values(query)), strict=False)
        if column[0].name
    ]

    def is_derived(nodes: list[tree.Node], known: set[str]) -> bool:
        read = {fold(node.parts[-1]) for node in nodes if isinstance(node, tree.Column)}
        return bool(_names(*nodes) & known) and not (alone and read - known)

    found = set[str]()
    while more := {n for n, nodes in columns if is_derived(nodes, {*names, *found})} - found:
        found |= more
    return found


def _giving_values(query: tree.QueryNode) -> Iterator[tree.Select]:
    """The later branches of an EXCEPT or an INTERSECT only choose among the first one's rows."""
    if isinstance(query, tree.Select):
        yield query
    elif isinstance(query, tree.SetOperation):
        for branch in query.branches if query.operator == "union" else query.branches[:1]:
            yield from _giving_values(branch)


def _selects(query: tree.QueryNode) -> list[tree.Select]:
    return [node for node in _with_branches(query) if isinstance(node, tree.Select)]


def _with_branches(query: tree.QueryNode) -> Iterator[tree.QueryNode]:
    yield query
    for branch in query.branches if isinstance(query, tree.SetOperation) else ():
        yield from _with_branches(branch)


def _read_by_name(root: tree.QueryNode) -> Iterator[tree.QueryNode]:
    """The queries whose columns are read by their names. A subquery's value is not."""
    yield root
    for node in tree.walk(root, into_subqueries=False):
        if isinstance(node, tree.Cte | tree.Derived):
            yield node.query


def _reads_unnamed(scopes: Scopes, by_name: list[tree.QueryNode]) -> bool:
    """Whether some column counts by its position, or as part of a whole row."""
    aliases = {source.alias for source in scopes.sources.values()}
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
                is_even = len({len(select.items) for select in _selects(node)}) == 1
                return node.operator != "union" or not node.is_all or node.by_name or not is_even
            case tree.Derived(tree.Select([tree.Item(tree.Star())], tree.Values())):
                return False  # it has no select list to lose a column from
            case tree.Cte() | tree.Derived() | tree.Table():
                return bool(node.columns)
            case tree.Join():
                return node.method == "natural"
        return isinstance(node, tree.Pivot) or _picks_columns(node)

    return any(map(is_unnamed, scopes.of))


def _picks_columns(node: tree.Node) -> bool:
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


def _removable(query: tree.QueryNode, macros: Collection[str]) -> Iterator[tuple[tree.Item, ...]]:
    """Yield the columns that do not decide which rows there are, with an item for each branch."""
    selects = _selects(query)
    fixed = max(map(_positions, _with_branches(query)))
    for position, column in enumerate(zip(*(select.items for select in selects), strict=True), 1):
        calls = [node for node in tree.walk(*column) if isinstance(node, tree.Call)]
        adds_rows = any(call.role == "generator" or call.name in macros for call in calls)
        pairs = zip(selects, column, strict=True)
        is_group_key = any(s.groups_by_all and not item.aggregates for s, item in pairs)
        if column[0].name and position > fixed and not (adds_rows or is_group_key):
            yield column


def _role(node: tree.Node) -> str:
    return node.role if isinstance(node, tree.Call) else "scalar"


def _names(*nodes: tree.Node) -> set[str]:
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


# Neither parser says where an item ends, so its text is found from the tokens.


def _spans(select: tree.Select, written: list[list[Span]]) -> list[Span]:
    """The text of each item: that of the innermost list that fits. Empty if none does."""
    offsets = [tree.offset(item) for item in select.items]
    for spans in reversed(written) if any(offsets) else ():
        pairs = zip(offsets, spans, strict=False)
        if len(spans) == len(offsets) and all(not at or s.start <= at < s.end for at, s in pairs):
            return spans
    return []


def _written_lists(tokens: list[Token]) -> Iterator[list[Span]]:
    for start in (index + 1 for index, token in enumerate(tokens) if token.is_word("SELECT")):
        outer = outside_brackets(tokens, start)
        # One tokenizer gives GROUP BY as a single token.
        words = [token.text.split()[0].upper() for token in outer]
        if words[:1] in (["ALL"], ["TOP"], ["AS"], ["/*+"]):
            continue
        ends = (
            index
            for index, (before, word) in enumerate(pairwise(["", *words]))
            if word in _AFTER_THE_LIST
            and before not in ("DISTINCT", ".", "AS", "WITHIN")
            and (before, word) != ("*", "EXCEPT")
        )
        first = len(["DISTINCT", "ON", "(", ")"]) if words[:2] == ["DISTINCT", "ON"] else 0
        items = split_at_commas(outer[first : next(ends, None)])
        yield [Span(item[0].start, item[-1].end) for item in items if item]
