"""Small questions about sets of rows. Each `rows` is what follows FROM, with any WHERE clause."""

from collections.abc import Sequence

from rocky_engine.adapters.interface import Session
from rocky_engine.model.partitions import Partition
from rocky_engine.sql.dialects import Dialect
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import Query


def exist(session: Session, rows: str) -> bool:
    return bool(session.execute(f"SELECT 1 FROM {rows} LIMIT 1"))


def count(session: Session, rows: str) -> int:
    return int(session.execute(f"SELECT {session.dialect.builtin('count')}(*) FROM {rows}")[0][0])


def are_unique(session: Session, rows: str, column: str) -> bool:
    """Whether no two of them have the same value in a column, NULL aside."""
    name, total = session.dialect.quote(column), session.dialect.builtin("count")
    [(is_unique,)] = session.execute(
        f"SELECT {total}(DISTINCT {name}) = {total}({name}) FROM {rows}"
    )
    return bool(is_unique)


def extreme(session: Session, function: str, column: str, kind: str, rows: str) -> str | None:
    """The `min` or `max` of a column as a typed literal, or None if it has no value."""
    dialect = session.dialect
    value = dialect.as_text(f"{dialect.builtin(function)}({dialect.quote(column)})")
    [(text,)] = session.execute(f"SELECT {value} FROM {rows}")
    return None if text is None else f"CAST({dialect.literal(text)} AS {kind})"


def absent(session: Session, rows: str, among: str, columns: Sequence[str]) -> int:
    """How many of the rows have no equal among the others."""
    dialect = session.dialect
    row = dialect.md5(dialect.row_as_text([dialect.quote(column) for column in columns]))
    digests = f"(SELECT {row} AS digest FROM {rows}) AS digests"
    return count(session, f"{digests} WHERE digest NOT IN (SELECT {row} FROM {among})")


def during(dialect: Dialect, time: str, kind: str, adjacent: Sequence[Partition]) -> str:
    """Return the condition that a time, whose type is `kind`, lies in these partitions."""
    start, end = dialect.moment(adjacent[0].start, kind), dialect.moment(adjacent[-1].end, kind)
    return f"{time} >= {start} AND {time} < {end}"


def from_input(query: Query, columns: Sequence[str]) -> list[str]:
    """The columns without those that read no input, such as the time of the build."""
    made_up = {
        fold(output.name or "")
        for output in query.outputs
        if not (output.origins or query.files or output.transform.startswith("aggregation"))
    }
    return [column for column in columns if fold(column) not in made_up] or list(columns)
