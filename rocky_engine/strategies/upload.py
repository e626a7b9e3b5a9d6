"""Sends rows from a local DuckDB to a server, as text in statements, which every server takes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import RockyError
from rocky_engine.sql.names import TableName, quote

# Trino and BigQuery take statements of a million characters.
_STATEMENT_BYTES = 500_000
_PAGE_ROWS = 10_000


@contextmanager
def uploaded(
    local: Session, query: str, server: Session, refusal: Callable[[TypedColumn], RockyError]
) -> Iterator[str]:
    """Yield a query that gives on the server what `query` gives here. Use it inside `writing`.

    `refusal` makes the error for a column whose type the server lacks.
    """
    dialect = server.dialect
    with local.staged(query) as typed:
        columns, casts = local.columns(typed), []
        for position, column in enumerate(columns):
            kind = dialect.type_for(column.type)
            if kind is None:
                raise refusal(column)
            casts.append(f"CAST(c{position} AS {kind}) AS {dialect.quote(column.name)}")
        empty = ", ".join(f"{dialect.as_text('NULL')} AS c{n}" for n in range(len(columns)))
        with server.staged(f"SELECT {empty} LIMIT 0") as stage:
            for values in _batches(_rows(local, typed, server)):
                server.change(stage, f"INSERT INTO {dialect.table(stage)} VALUES {values}")
            yield f"SELECT {', '.join(casts)} FROM {dialect.table(stage)}"


def _rows(local: Session, typed: TableName, server: Session) -> Iterator[str]:
    texts = ", ".join(map(_as_text, local.columns(typed)))
    for start in range(0, local.scan(typed).rows, _PAGE_ROWS):
        for row in local.execute(
            f"SELECT {texts} FROM {typed.sql} LIMIT {_PAGE_ROWS} OFFSET {start}"
        ):
            values = ("NULL" if text is None else server.dialect.literal(text) for text in row)
            yield f"({', '.join(values)})"


def _as_text(column: TypedColumn) -> str:
    text = f"CAST({quote(column.name)} AS VARCHAR)"
    if column.type not in ("FLOAT", "DOUBLE"):
        return text
    # Trino reads only these spellings.
    return f"replace(replace(replace({text}, '-nan', 'nan'), 'nan', 'NaN'), 'inf', 'Infinity')"


def _batches(rows: Iterator[str]) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row.encode())
        if size > _STATEMENT_BYTES or len(batch) == _PAGE_ROWS:
            yield ", ".join(batch)
            batch, size = [], 0
    if batch:
        yield ", ".join(batch)
