"""Column types and expressions that give the same answers on SQLite and on PostgreSQL."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

# SQLite numbers the rows only of a column that is declared INTEGER, which has 64 bits there.
RowId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class Instant(sa.TypeDecorator[datetime]):
    """UTC without a zone in the database, with one in Python."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Text(sa.TypeDecorator[str]):
    """Sorted by its bytes. A NUL, which PostgreSQL cannot hold, is spelled out."""

    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> TypeEngine[Any]:
        return sa.Text(collation="C" if dialect.name == "postgresql" else None)

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value.replace("\0", r"\x00") if isinstance(value, str) else value


def json_text(column: sa.ColumnElement[Any], *path: str | int) -> sa.ColumnElement[str]:
    """Return the text at a path in a JSON column."""
    text: sa.ColumnElement[str] = _Searchable(column)[path].as_string()
    return text


class _Searchable(FunctionElement[Any]):
    type = sa.JSON()
    inherit_cache = True


@compiles(_Searchable)
def _as_it_is(element: _Searchable, compiler: SQLCompiler, **settings: Any) -> str:
    return compiler.process(element.clauses, **settings)


@compiles(_Searchable, "postgresql")
def _without_odd_escapes(element: _Searchable, compiler: SQLCompiler, **settings: Any) -> str:
    """PostgreSQL stores an escaped NUL or half a surrogate pair, but cannot search past one."""
    column = compiler.process(element.clauses, **settings)
    return rf"regexp_replace({column}::text, E'\\\\u(0000|d[89a-f]..)', E'\\\\ufffd', 'g')::json"
