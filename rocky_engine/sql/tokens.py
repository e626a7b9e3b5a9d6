"""DuckDB's own tokenizer. Every offset in this package counts UTF-8 bytes, as DuckDB's do."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import duckdb

TokenKind = Literal[
    "identifier", "numeric_const", "string_const", "operator", "keyword", "comment", "error"
]

# No-break, zero-width and wide spaces, which come with pasted text.
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")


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

    @property
    def is_quoted(self) -> bool:
        return self.kind == "string_const" or self.text.startswith(('"', "`"))


def with_plain_spaces(sql: str) -> str:
    """The same SQL at the same offsets, with odd spaces left only inside quotes.

    DuckDB's parser takes them for spaces, but its tokenizer takes them for letters.
    """
    if sql.isascii() or not _ODD_SPACE.search(sql):
        return sql
    plain = _ODD_SPACE.sub(lambda space: " " * len(space[0].encode()), sql)
    data, edits = sql.encode(), []
    for token in _tokenize(plain):
        span = Span(token.start, token.end)
        if token.kind == "comment":
            # A quote in a /* comment */ would make DuckDB replace the spaces inside strings.
            edits.append((span, re.sub(r"['\"$]", " ", token.text)))
        elif token.is_quoted:
            edits.append((span, data[span.start : span.end].decode()))
    return splice(plain, edits)


def tokenize(sql: str) -> list[Token]:
    """All tokens, comments included, without the white space between them."""
    return _tokenize(with_plain_spaces(sql))


def _tokenize(sql: str) -> list[Token]:
    data = sql.encode()
    tokens, end = [], len(data)
    for start, kind in reversed(duckdb.tokenize(sql)):
        text, end = data[start:end].rstrip(), start
        # `Token(...)` and `kind.name` would take half of the time.
        name = kind._name_  # type: ignore[attr-defined]
        tokens.append(tuple.__new__(Token, (name, text.decode(), start, start + len(text))))
    return tokens[::-1]


def code_tokens(sql: str) -> list[Token]:
    return [token for token in tokenize(sql) if token.kind != "comment"]


def until_closed(tokens: list[Token], start: int) -> list[Token]:
    """The tokens from `start` to the end of the bracket that they are in."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += _nesting(tokens[index])
        if depth < 0:
            return tokens[start:index]
    return []


def outside_brackets(tokens: list[Token], start: int) -> list[Token]:
    """The tokens from `start` to the end of their bracket, without what inner brackets hold."""
    found, depth = [], 0
    for token in tokens[start:]:
        before, depth = depth, depth + _nesting(token)
        if depth < 0:
            break
        if not (before and depth):
            found.append(token)
    return found


def split_at_commas(tokens: list[Token]) -> list[list[Token]]:
    """At the commas outside brackets."""
    items: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += _nesting(token)
        if token.text == "," and not depth:
            items.append([])
        else:
            items[-1].append(token)
    return items


def _nesting(token: Token) -> int:
    return (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))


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
