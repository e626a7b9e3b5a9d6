"""Function calls as they are written, for the functions whose arguments name a database object."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import fold
from rocky_engine.sql.tokens import Span, Token, splice, split_at_commas, until_closed


@dataclass(frozen=True)
class WrittenCall:
    name: str  # folded, and without its schema
    positional: tuple[str, ...]  # the SQL of each argument
    named: Mapping[str, str]


def written_calls(sql: str, dialect: Dialect) -> Iterator[WrittenCall]:
    """Every word that an opening bracket follows, with what is in the brackets.

    >>> from rocky_engine.sql.dialects import DUCKDB
    >>> list(written_calls("FROM f('a' || 'b', n := 1)", DUCKDB))
    [WrittenCall(name='f', positional=("'a' || 'b'",), named={'n': '1'})]
    """
    tokens, data = _code(sql, dialect), sql.encode()
    for index, token in enumerate(tokens[:-1]):
        if tokens[index + 1].text != "(" or token.kind not in ("identifier", "keyword"):
            continue
        positional, named = [], {}
        for argument in filter(None, split_at_commas(until_closed(tokens, index + 2))):
            if len(argument) > 2 and argument[1].text in (":=", "=>"):
                named[_word(argument[0])] = data[argument[2].start : argument[-1].end].decode()
            else:
                positional.append(data[argument[0].start : argument[-1].end].decode())
        yield WrittenCall(_word(token), tuple(positional), named)


def dotted_names(sql: str, dialect: Dialect, last: str) -> Iterator[tuple[str, ...]]:
    """The name before each `.last`, such as the `raw.ids` of Snowflake's `raw.ids.nextval`."""
    tokens = _code(sql, dialect)
    for end, token in enumerate(tokens):
        start = end
        while start > 1 and tokens[start - 1].text == ".":
            start -= 2
        if start < end and _word(token) == last:
            yield tuple(_word(part) for part in tokens[start:end:2])


def with_arguments(sql: str, arguments: Mapping[str, str], dialect: Dialect) -> str:
    """An expression from a macro's body, with the SQL of each argument for its parameter."""
    tokens = _code(sql, dialect)
    edits = [
        (Span(token.start, token.end), f"({arguments[_word(token)]}\n)")
        for token, after in zip(tokens, [*tokens[1:], None], strict=False)
        if token.kind != "string_const"
        and _word(token) in arguments
        and not (after and after.text == "(")
    ]
    return splice(sql, edits)


def _code(sql: str, dialect: Dialect) -> list[Token]:
    return [token for token in dialect.tokenize(sql) if token.kind != "comment"]


def _word(token: Token) -> str:
    return fold(token.text.strip('"`'))
