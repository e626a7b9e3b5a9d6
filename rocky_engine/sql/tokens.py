"""DuckDB's own tokenizer. Every offset in this package counts UTF-8 bytes, as DuckDB's do."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

import duckdb

TokenKind = Literal[
    "identifier", "numeric_const", "string_const", "operator", "keyword", "comment", "error"
]


class Span(NamedTuple):
    start: int
    end: int


class Token(NamedTuple):
    kind: TokenKind
    text: str
    start: int
    end: int

    def is_word(self, *words: str) -> bool:
        return self.kind in ("keyword", "identifier") and self.text.upper() in words


def tokenize(sql: str) -> list[Token]:
    """All tokens, comments included, without the white space between them."""
    data = sql.encode()
    starts = duckdb.tokenize(sql)
    ends = [start for start, _ in starts[1:]] + [len(data)]
    tokens = []
    for (start, kind), end in zip(starts, ends, strict=False):
        text = data[start:end].rstrip()
        tokens.append(Token(cast(TokenKind, kind.name), text.decode(), start, start + len(text)))
    return tokens


def code_tokens(sql: str) -> list[Token]:
    return [token for token in tokenize(sql) if token.kind != "comment"]


def line_at(sql: str, offset: int) -> int:
    return sql.encode().count(b"\n", 0, offset) + 1


def splice(sql: str, edits: Iterable[tuple[Span, str]]) -> str:
    """Replace each span with its text and leave every other byte as it was."""
    data = sql.encode()
    pieces, position = [], 0
    for span, text in sorted(edits):
        pieces += [data[position : span.start], text.encode()]
        position = span.end
    return b"".join([*pieces, data[position:]]).decode()
