"""Removes from a query the selected columns that nobody reads.

The result is compared and never run. Columns are followed by name alone, so a column stays if its
name occurs anywhere in what stays. A query that reads columns without naming them is left whole.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from rocky_engine.errors import SqlError
from rocky_engine.sql import tree
from rocky_engine.sql.by_name import (
    names_in,
    picks_columns,
    read_by_name,
    reads_unnamed,
    removable_columns,
    role_of,
    selects_of,
)
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import Columns, stems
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
    by_name = list(read_by_name(parsed.root))
    if reads_unnamed(scopes, by_name):
        return Pruned(sql, None)

    written = list(_written_lists(parsed.tokens))
    spans = {select: _spans(select, written) for query in by_name for select in selects_of(query)}
    unread = [
        column
        for query in by_name
        if all(spans[select] for select in selects_of(query))
        for column in removable_columns(query, macros)
    ]
    removable = {node for column in unread for node in tree.walk(*column)}
    needed = {*wanted, *names_in(*parsed.unplaced, *(n for n in scopes.of if n not in removable))}

    def is_needed(column: tuple[tree.Item, ...]) -> bool:
        # DuckDB calls the second of two columns named x, x_1.
        names = needed.union(*map(stems, needed))
        return any(fold(item.name or "") in names for item in column)

    while live := [column for column in unread if is_needed(column)]:
        needed |= names_in(*tree.walk(*(item for column in live for item in column)))
        unread = [column for column in unread if column not in live]

    data, edits = sql.encode(), []
    for query in by_name:
        columns = list(zip(*(select.items for select in selects_of(query)), strict=True))
        if not any(column[0] in removable for column in columns):
            continue
        # The order of the columns that may go means nothing to their readers.
        kept = [index for index, column in enumerate(columns) if column not in unread]
        kept.sort(
            key=lambda n: fold(columns[n][0].name or "") if columns[n][0] in removable else ""
        )
        for select in selects_of(query):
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
    return not any(role_of(node) != "scalar" or picks_columns(node) for node in nodes)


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
        return bool(names_in(*nodes) & known) and not (alone and read - known)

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
