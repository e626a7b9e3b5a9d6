"""A query's tokens. sqlglot counts characters, and the rest of this package counts bytes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import TokenError

from rocky_engine.errors import SqlError
from rocky_engine.sql.names import fold
from rocky_engine.sql.tokens import Span, Token, TokenKind


class TokenizedText:
    def __init__(self, sql: str, dialect: str) -> None:
        self.sql = sql
        try:
            self.raw = sqlglot.tokenize(sql, read=dialect)
        except TokenError:
            raise SqlError(
                "a quote or a comment is not closed", hint="correct the SQL; it cannot be read"
            ) from None
        self._bytes = [0, *accumulate(len(character.encode()) for character in sql)]
        self.tokens = [
            Token(
                _kind(token.token_type, sql[token.start : token.start + 1]),
                sql[token.start : token.end + 1],
                self._bytes[token.start],
                self._bytes[token.end + 1],
            )
            for token in self.raw
        ]
        self._starts = [token.start for token in self.raw]

    def with_comments(self) -> list[Token]:
        """Whatever lies between two tokens, and is not white space, is a comment."""
        data, found, position = self.sql.encode(), [], 0
        for token in [*self.tokens, Token("comment", "", len(data), len(data))]:
            if between := data[position : token.start].strip():
                found.append(Token("comment", between.decode(), position, token.start))
            found.append(token)
            position = token.end
        return found[:-1]

    def index(self, node: exp.Expr) -> int | None:
        """Of the token that a name was parsed from."""
        start = node.meta.get("start")
        return None if start is None else bisect_left(self._starts, start)

    def at(self, node: exp.Expr) -> int | None:
        index = self.index(node)
        return None if index is None else self.tokens[index].start

    def is_called(self, index: int) -> bool:
        """Whether the token is a word that a bracket follows."""
        is_word = self.tokens[index].kind in ("identifier", "keyword")
        return is_word and index + 1 < len(self.tokens) and self.tokens[index + 1].text == "("

    def calls_around(self, node: exp.Expr) -> Iterator[int]:
        """The indexes of the words whose brackets hold the node's first name, innermost first."""
        inside = (index for index in map(self.index, node.walk()) if index is not None)
        depth = 0
        for index in range(min(inside, default=0) - 1, 0, -1):
            depth += {")": 1, "(": -1}.get(self.tokens[index].text, 0)
            if depth < 0:
                depth = 0
                yield index - 1

    def follows(self, span: Span, word: str) -> bool:
        before = bisect_left(self.tokens, span.start, key=lambda token: token.start) - 1
        return self.tokens[before].is_word(word)

    def dotted(self, parts: Sequence[exp.Expr]) -> Span | None:
        """The span of a name. It is read back from the text, because a splice must be exact."""
        wanted = fold(".".join(part.name for part in parts))
        last, written = self.index(parts[-1]), ""
        for index in range(-1 if last is None else last, -1, -1):
            written = self.raw[index].text + written
            if fold(written) == wanted:
                return Span(self.tokens[index].start, self.tokens[last or 0].end)
            if len(written) >= len(wanted):
                break
        return None


def _kind(token_type: TokenType, first: str) -> TokenKind:
    if token_type.name.endswith("STRING"):
        return "string_const"
    if token_type is TokenType.NUMBER:
        return "numeric_const"
    if token_type in (TokenType.VAR, TokenType.IDENTIFIER):
        return "identifier"
    return "keyword" if first.isalpha() else "operator"
