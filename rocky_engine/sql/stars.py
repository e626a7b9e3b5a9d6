"""The columns that a query reads through a `*` that only hands them on. Of `raw.orders`,

    WITH source AS (SELECT * FROM raw.orders), renamed AS (SELECT id AS key, total FROM source)
    SELECT * FROM renamed

reads `id` and `total`, and for a reader that wants only `key` it reads `id`. Columns are followed
by name, so a name counts for every such table. That is never too few.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from rocky_engine.sql import tree
from rocky_engine.sql.by_name import names_in, read_by_name, reads_unnamed, removable_columns
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import HANDED_ON, Mention, TableRef, stems
from rocky_engine.sql.scope import Scopes, Source


def through_stars(
    parsed: tree.Tree, scopes: Scopes, tables: tuple[TableRef, ...], *, is_whole: bool
) -> tuple[TableRef, ...]:
    """Return the tables, each `*` replaced with names where that is sure to be all that is read.

    `is_whole` means that a call may change the rows, so no item can be left out of account.
    """
    starred = [any(mention.column is None for mention in table.mentions) for table in tables]
    if not any(starred) or reads_unnamed(scopes, queries := list(read_by_name(parsed.root))):
        return tables
    columns = [] if is_whole else [c for query in queries for c in removable_columns(query, ())]
    optional: set[tree.Node] = set()
    made_from: defaultdict[str, set[str]] = defaultdict(set)
    for column in columns:
        nodes = [*tree.walk(*column)]
        optional.update(nodes)
        for item in column:
            made_from[fold(item.name or "")] |= _columns_in(nodes)
    others = (node for node in scopes.of if node not in optional)
    always = _closure(_columns_in([*parsed.unplaced, *others]), made_from)
    mentions = frozenset(
        {Mention(name, None) for name in always}
        | {
            Mention(name, output)
            for output, names in made_from.items()
            for name in _closure(names, made_from) - always
        }
    )
    shown = set(_shown_whole(parsed.root, scopes, set()))
    return tuple(
        replace(table, mentions=mentions | {HANDED_ON} if index in shown else mentions)
        if starred[index]
        else table
        for index, table in enumerate(tables)
    )


def _columns_in(nodes: Iterable[tree.Node]) -> set[str]:
    return names_in(*(n for n in nodes if isinstance(n, tree.Column | tree.Join | tree.Star)))


def _closure(names: Iterable[str], made_from: Mapping[str, set[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    for name in pending:
        if name not in found:
            found.add(name)
            pending += [*stems(name), *made_from.get(name, ())]
    return found


def _shown_whole(query: tree.QueryNode, scopes: Scopes, seen: set[Source]) -> Iterator[int]:
    """Yield the tables whose columns a chain of stars makes columns of this query."""
    for item in query.items if isinstance(query, tree.Select) else ():
        if not isinstance(star := item.value, tree.Star):
            continue
        scope, named = scopes.of[star], {*map(fold, star.relation)}
        sources = [s for s in scope.visible() if s.alias in named] if named else scope.sources
        for source in {*sources} - seen:
            seen.add(source)
            if source.table is not None:
                yield source.table
            elif source.cte:
                yield from _shown_whole(source.cte.query, scopes, seen)
            elif isinstance(source.node, tree.Derived):
                yield from _shown_whole(source.node.query, scopes, seen)
