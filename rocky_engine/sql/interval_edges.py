"""Finds a filter that would put the rows at an interval's edge in two partitions, or in none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import fold
from rocky_engine.sql.placeholders import END_DATE, START_DATE

# The patterns match a query's tokens, with one space after each.
_OPENS = r"(?:(?:cast|date|timestamp|datetime|\() )*"
_CLOSES = r"(?:(?:as|::) \w+ |\) )*+"
_COLUMN = rf"(?P<column>\w+) {_CLOSES}"
_NO_ARITHMETIC = r"(?![-+] )"


@dataclass(frozen=True)
class MisplacedEdge:
    column: str
    is_read_twice: bool  # or else never


def misplaced_edges(sql: str, dialect: Dialect) -> Iterator[MisplacedEdge]:
    """Yield each column that is compared with both bounds inclusively, or with both strictly."""
    tokens = (token.text for token in dialect.tokenize(sql) if token.kind != "comment")
    text = "".join(fold(token).strip('"`') + " " for token in tokens)
    start, end = (f"{_OPENS}{bound} {_CLOSES}{_NO_ARITHMETIC}" for bound in (START_DATE, END_DATE))

    def columns(*patterns: str) -> set[str]:
        return {found["column"] for each in patterns for found in re.finditer(each, text)}

    def compared(operator: str, reversed_operator: str, bound: str) -> set[str]:
        return columns(
            f"{_COLUMN}{operator} {bound}",
            rf"(?<![-+] ){bound}{reversed_operator} {_OPENS}(?:\w+ \. )*{_COLUMN}",
        )

    between = columns(f"{_COLUMN}between {start}and {end}")
    from_start, to_end = compared(">=", "<=", start), compared("<=", ">=", end)
    before_end = compared("<", ">", end)
    for column in sorted((between | (from_start & to_end)) - before_end):
        yield MisplacedEdge(column, is_read_twice=True)
    for column in sorted(compared(">", "<", start) & before_end):
        yield MisplacedEdge(column, is_read_twice=False)
