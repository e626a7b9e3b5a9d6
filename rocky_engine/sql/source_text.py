"""Finds the text that a node of the syntax tree was parsed from."""

from bisect import bisect_left

from rocky_engine.errors import SqlError
from rocky_engine.sql.names import fold
from rocky_engine.sql.parser import NO_LOCATION, Node, children
from rocky_engine.sql.tokens import Span, Token


class SourceText:
    def __init__(self, sql: str, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._starts = [token.start for token in tokens]
        self._line_ends: list[int] = []
        for line in sql.encode().split(b"\n"):
            self._line_ends.append(len(line) + (self._line_ends[-1] + 1 if self._line_ends else 0))
        self._claimed: set[int] = set()

    def line(self, node: Node) -> int:
        """The line of the node, or of the first thing inside it that has a location."""
        offset = _first_location(node)
        return self.line_at(self._starts[0] if offset is None else offset)

    def line_at(self, offset: int) -> int:
        return bisect_left(self._line_ends, offset) + 1

    def token_at(self, offset: int) -> Token:
        return self._tokens[bisect_left(self._starts, offset)]

    def follows_bracket(self, offset: int) -> bool:
        index = bisect_left(self._starts, offset)
        return index > 0 and self._tokens[index - 1].text == "("

    def table_name(self, node: Node) -> Span:
        """The span of a table's dotted name, without its alias."""
        parts = node["qualified_name"]["path"]
        if node["query_location"] == NO_LOCATION:
            return self._name_after_keyword(parts)
        index = bisect_left(self._starts, node["query_location"])
        if index + 2 < len(self._tokens) and self._tokens[index + 1].text == ":":
            index += 2  # `alias: table`
        return self._dotted(index, len(parts))

    def leading_parts(self, node: Node, count: int) -> Span:
        """The span of the first `count` parts of a dotted column reference."""
        return self._dotted(bisect_left(self._starts, node["query_location"]), count)

    def string_literal(self, node: Node) -> Span:
        return Span(node["query_location"], node["query_location"] + node["query_location_length"])

    def _dotted(self, index: int, count: int) -> Span:
        return Span(self._tokens[index].start, self._tokens[index + 2 * count - 2].end)

    def _name_after_keyword(self, parts: list[str]) -> Span:
        """DuckDB records no location for the table of `TABLE t` and `SUMMARIZE t`."""
        wanted = fold(".".join(parts))
        for index, token in enumerate(self._tokens[:-1]):
            if token.is_word("TABLE", "SUMMARIZE", "DESCRIBE", "SHOW"):
                written = self._tokens[index + 1 : index + 2 * len(parts)]
                name = "".join(part.text.strip("\"'") for part in written)
                if fold(name) == wanted and index not in self._claimed:
                    self._claimed.add(index)
                    return self._dotted(index + 1, len(parts))
        raise SqlError(
            f"cannot find where {wanted} is named in the SQL",
            hint=f"write it as SELECT * FROM {wanted}",
        )


def _first_location(node: Node) -> int | None:
    location: int = node.get("query_location", NO_LOCATION)
    if location != NO_LOCATION:
        return location
    return min((at for at in map(_first_location, children(node)) if at is not None), default=None)
