"""Turns text into DuckDB's own syntax tree, so that analysis sees what the warehouse will run."""

import json
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import duckdb
from pydantic_core import from_json

from rocky_engine.errors import SqlError
from rocky_engine.sql.names import literal
from rocky_engine.sql.nesting import too_deep
from rocky_engine.sql.tokens import Span, Token, line_at, splice, with_plain_spaces

Json = dict[str, Any]

NO_LOCATION = 2**64 - 1
FROM_DATA = "__rocky_from_data__"  # in a tree, the one value of a PIVOT that lists none

MAX_DEPTH = 1000  # DuckDB's own limit
# Each level costs a few Python frames to read.
_RECURSION_LIMIT = 10 * MAX_DEPTH
_TOO_DEEP = "Max expression depth"
_CURLY_QUOTE = re.compile(r"[\u2018-\u201e]")
_NOT_A_QUERY = "Only SELECT statements"
_ENDS_PIVOT_COLUMNS = ("USING", "GROUP", "ORDER", "LIMIT", "OFFSET", "UNION", "EXCEPT", "INTERSECT")

_lock = threading.Lock()


def parse_tree(sql: str, tokens: list[Token], serialized: str | None = None) -> Json:
    """The tree of one query. `tokens` are its tokens without comments."""
    refuse_curly_quotes(sql, tokens)
    allow_deep_trees()
    answer = _decoded(serialized) if serialized else _serialize(sql)
    if _NOT_A_QUERY in answer.get("error_message", ""):
        answer = _serialize_with_static_pivots(sql, tokens) or answer
    if not answer["error"]:
        node: Json = answer["statements"][0]["node"]
        return node
    if answer["error_message"].startswith(_TOO_DEEP):
        raise too_deep(MAX_DEPTH)
    if _NOT_A_QUERY in answer["error_message"]:
        raise not_a_query(line_at(sql, tokens[0].start))
    raise SqlError(
        answer["error_message"].splitlines()[0],
        hint="correct the SQL; DuckDB cannot parse it",
        line=line_at(sql, int(answer.get("position", tokens[0].start))),
    )


def refuse_curly_quotes(sql: str, tokens: list[Token]) -> None:
    """A parser takes one for a letter, so the quotes would become part of a name."""
    for token in () if sql.isascii() else tokens:
        if not token.is_quoted and _CURLY_QUOTE.search(token.text):
            raise SqlError(
                f"{token.text} has a curly quote",
                hint="""write text in straight 'single quotes', and a name in "double" ones""",
                line=line_at(sql, token.start),
            )


def allow_deep_trees() -> None:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))


def not_a_query(line: int) -> SqlError:
    return SqlError(
        "this statement is not a query",
        hint="a model is one SELECT; its [strategy] decides how the result is stored",
        line=line,
    )


def children(value: Json | list[Any]) -> Iterator[Json]:
    """The nodes directly inside a node, looking through lists."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict):
            yield item
        elif isinstance(item, list):
            yield from children(item)


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def serialize_all(texts: Sequence[str]) -> list[str]:
    """One statement for all: its overhead is several times what parsing a model takes."""
    # As literals, because DuckDB imports pandas, where it is installed, to bind a parameter.
    literals = ", ".join(literal(with_plain_spaces(text)) for text in texts)
    query = f"SELECT json_serialize_sql(unnest([{literals}]))"
    with _lock:
        return [tree for (tree,) in _parser().execute(query).fetchall()]


def _serialize(sql: str) -> Json:
    return _decoded(serialize_all([sql])[0])


def _decoded(serialized: str) -> Json:
    try:
        answer: Json = from_json(serialized)
    except ValueError:  # the quicker reader stops at 200 levels
        answer = json.loads(serialized)
    return answer


def _serialize_with_static_pivots(sql: str, tokens: list[Token]) -> Json | None:
    """Parse a PIVOT that takes its columns from the data.

    DuckDB expands one into several statements and will not serialize those. With a list of
    values added it is one query that reads the same tables and columns.
    """
    insertions = sorted(_pivot_insertions(tokens))
    answer = _serialize(splice(sql, [(Span(at, at), text) for at, text in insertions]))
    if answer["error"]:
        return None
    _restore_locations(answer, insertions)
    return answer


def _pivot_insertions(tokens: list[Token]) -> Iterator[tuple[int, str]]:
    for index, token in enumerate(tokens):
        if not token.is_word("PIVOT", "PIVOT_WIDER"):
            continue
        for column in _pivot_columns(tokens[index + 1 :]):
            outer = [token for token, depth in column if depth == 0]
            if outer[-1].text == ")" and len(outer) > 3 and outer[-3].is_word("IN"):
                inside = next(token for token, _ in column if token.start > outer[-2].start)
                if inside.is_word("SELECT", "FROM", "WITH"):
                    yield outer[-2].end, "coalesce(("
                    yield outer[-1].start, "))"
            elif not any(token.is_word("IN") for token in outer):
                yield outer[-1].end, f" IN ('{FROM_DATA}')"


def _pivot_columns(tokens: list[Token]) -> list[list[tuple[Token, int]]]:
    """The comma-separated items after a PIVOT's ON, each token with its bracket depth."""
    columns: list[list[tuple[Token, int]]] = []
    depth = open_joins = 0
    for token in tokens:
        depth -= token.text in (")", "]", "}")
        if depth < 0 or (columns and depth == 0 and token.is_word(*_ENDS_PIVOT_COLUMNS)):
            break
        if columns and depth == 0 and token.text == ",":
            columns.append([])
        elif columns:
            columns[-1].append((token, depth))
        elif depth == 0 and token.is_word("JOIN"):
            open_joins += 1
        elif depth == 0 and token.is_word("ON", "USING", "CROSS", "NATURAL", "POSITIONAL"):
            if token.is_word("ON") and not open_joins:
                columns.append([])
            open_joins -= 1
        depth += token.text in ("(", "[", "{")
    return [column for column in columns if column]


def _restore_locations(node: Json, insertions: list[tuple[int, str]]) -> None:
    if node.get("query_location", NO_LOCATION) != NO_LOCATION:
        for at, text in insertions:
            if node["query_location"] > at:
                node["query_location"] = max(at, node["query_location"] - len(text))
    for child in children(node):
        _restore_locations(child, insertions)
