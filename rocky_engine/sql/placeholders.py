"""The `@` placeholders of a model's SQL: `@var(...)` and the markers that strategies fill."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from rocky_engine.errors import SqlError
from rocky_engine.hashing import digest
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.tokens import Span, TokenKind, line_at, splice
from rocky_engine.sql.wall_clock import spelled

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
STAND_IN_PREFIX = "__rocky_var_"

START_DATE = "'__rocky_start_date__'"
END_DATE = "'__rocky_end_date__'"
INCREMENTAL_BOUND = "__rocky_incremental_bound__"

# In any letter case, like the SQL around them: a formatter may write @VAR.
_INTERVAL_BOUND = re.compile(rb"(?i)@(start|end)_date\b")
_VARIABLE = re.compile(rb"(?i)@var\(([^,)]*)(?:,([^)]*))?(\))?")
_INCREMENTAL_FILTER = re.compile(rb"(?i)@incremental_filter\b")


@dataclass(frozen=True)
class Variable:
    name: str
    default: str | None
    span: Span
    line: int

    @property
    def stand_in(self) -> str:
        """An identifier that takes the variable's place while it has no value."""
        return f"{STAND_IN_PREFIX}{digest(self.name, self.default)[:16]}"


def find_variables(sql: str, dialect: Dialect) -> list[Variable]:
    """Every `@var(name[, default])` outside comments. String literals count."""
    variables = []
    for match in _matches(_VARIABLE, sql, dialect, outside=("comment",)):
        name, line = match[1].decode().strip(), line_at(sql, match.start())
        if not match[3] or not VARIABLE_NAME.fullmatch(name):
            raise SqlError(
                "this @var is malformed",
                hint="write @var(name) or @var(name, default)",
                line=line,
            )
        default = None if match[2] is None else match[2].decode().strip()
        variables.append(Variable(name, default, Span(*match.span()), line))
    return variables


def fill_variables(sql: str, variables: list[Variable], text: Callable[[Variable], str]) -> str:
    return splice(sql, [(variable.span, text(variable)) for variable in variables])


def find_incremental_filters(sql: str, dialect: Dialect) -> list[Span]:
    outside: tuple[TokenKind, ...] = ("comment", "string_const")
    return [Span(*match.span()) for match in _matches(_INCREMENTAL_FILTER, sql, dialect, outside)]


def incremental_predicate(column: str) -> str:
    """What `@incremental_filter` compiles to, until a build knows its bound."""
    return f"({column} > {INCREMENTAL_BOUND})"


def with_bound(sql: str, predicate: str, bound: str | None) -> str:
    """Give the predicate its bound. With none, it lets every row through."""
    filled = "TRUE" if bound is None else predicate.replace(INCREMENTAL_BOUND, bound)
    return sql.replace(predicate, filled)


def find_interval_bounds(sql: str, dialect: Dialect) -> list[tuple[Span, str]]:
    """Each `@start_date` and `@end_date`, quoted or not, and the text that it compiles to."""
    if not _INTERVAL_BOUND.search(sql.encode()):
        return []
    tokens = dialect.tokenize(sql)
    # In TIMESTAMP '@start_date', only a string can stand.
    typed = {(t.start, t.end): b.is_word("TIMESTAMP", "DATE") for b, t in pairwise(tokens)}
    in_code = _matches(_INTERVAL_BOUND, sql, dialect, ("comment", "string_const"))
    unquoted = {match.span() for match in in_code}
    bounds = []
    for match in _matches(_INTERVAL_BOUND, sql, dialect, outside=("comment",)):
        stand_in = START_DATE if match[1].lower() == b"start" else END_DATE
        quoted = Span(match.start() - 1, match.end() + 1)
        if match.span() in unquoted:
            bounds.append((Span(*match.span()), dialect.interval_bound(stand_in)))
        elif quoted in typed:
            bounds.append((quoted, stand_in if typed[quoted] else dialect.interval_bound(stand_in)))
    return bounds


def with_interval_bounds(sql: str, start: datetime, end: datetime, zone: str) -> str:
    """Fill in the bounds, which go by the clock of `zone`. The query must run in that zone."""
    first, last = (f"'{spelled(bound, zone)}'" for bound in (start, end))
    return sql.replace(START_DATE, first).replace(END_DATE, last)


def _matches(
    pattern: re.Pattern[bytes], sql: str, dialect: Dialect, outside: tuple[TokenKind, ...]
) -> Iterator[re.Match[bytes]]:
    if "@" not in sql:
        return
    data = sql.encode()
    ignored = [token for token in dialect.tokenize(sql) if token.kind in outside]
    position = 0
    while match := pattern.search(data, position):
        within = next((t for t in ignored if t.start <= match.start() < t.end), None)
        position = within.end if within else match.end()
        if not within:
            yield match
