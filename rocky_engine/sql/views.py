"""Reads a view's definition from a catalog: a CREATE VIEW statement, or only its query."""

from functools import lru_cache
from itertools import dropwhile

from rocky_engine.errors import SqlError
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.query import Query
from rocky_engine.sql.rewrite import subquery
from rocky_engine.sql.tokens import Token


def analyze_view(definition: str, dialect: Dialect) -> Query:
    return dialect.analyze(view_body(definition, dialect))


def view_body(definition: str, dialect: Dialect) -> str:
    return _body(definition, _header(definition, dialect))


def view_as_query(definition: str, dialect: Dialect) -> str:
    """A query that gives what the view gives, under the names that the view gives its columns."""
    header = _header(definition, dialect)
    body = dialect.analyze(_body(definition, header)).text
    names = " ".join(token.text for token in dropwhile(lambda t: t.text != "(", header[:-1]))
    return f"SELECT * FROM {subquery(body)} AS renamed {names}" if names else body


def _body(definition: str, header: list[Token]) -> str:
    return definition.encode()[header[-1].end if header else 0 :].decode()


def renames_columns(definition: str, dialect: Dialect) -> bool:
    """Whether a CREATE VIEW statement names the columns itself."""
    return any(token.text == "(" for token in _header(definition, dialect))


@lru_cache(maxsize=1024)
def _header(definition: str, dialect: Dialect) -> list[Token]:
    tokens = [token for token in dialect.tokenize(definition) if token.kind != "comment"]
    if not tokens or not tokens[0].is_word("CREATE"):
        return []
    depth = 0
    for index, token in enumerate(tokens):
        depth += {"(": 1, ")": -1}.get(token.text, 0)
        if depth == 0 and token.is_word("AS"):
            return tokens[: index + 1]
    raise SqlError("the view's definition has no query")
