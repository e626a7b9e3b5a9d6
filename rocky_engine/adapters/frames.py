"""Between DuckDB and the tables of pandas, Polars and Arrow, none of which need be installed."""

import sys
from enum import StrEnum
from typing import Any

import duckdb

# A pandas or Polars DataFrame, or an Arrow table.
Frame = Any


class FrameKind(StrEnum):
    """Each value is the public name of a class."""

    PANDAS = "pandas.DataFrame"
    POLARS = "polars.DataFrame"
    LAZY_POLARS = "polars.LazyFrame"
    ARROW = "pyarrow.Table"

    @classmethod
    def of(cls, kind: object) -> "FrameKind | None":
        """Return the kind of a class. Whoever has such a class has imported its library."""
        for member in cls:
            library, _, name = member.partition(".")
            known = getattr(sys.modules.get(library), name, None)
            if known and isinstance(kind, type) and issubclass(kind, known):
                return member
        return None


def as_frame(relation: duckdb.DuckDBPyRelation, kind: FrameKind) -> Frame:
    if kind is FrameKind.PANDAS:
        return relation.df()
    if kind is FrameKind.ARROW:
        return relation.to_arrow_table()
    import polars

    frame = polars.DataFrame(relation)  # `relation.pl()` would need Arrow's library
    return frame.lazy() if kind is FrameKind.LAZY_POLARS else frame


def register(connection: duckdb.DuckDBPyConnection, name: str, frame: Frame) -> None:
    """Make a frame readable under a name, on this connection alone."""
    kind = FrameKind.of(type(frame))
    if kind is FrameKind.PANDAS:
        # DuckDB would drop an index, and would type a column of objects by a sample of it.
        frame = _with_index(frame)
        connection.execute(f"SET pandas_analyze_sample = {max(len(frame), 1)}")
    elif kind is not FrameKind.ARROW:
        import polars

        # DuckDB refuses the way in which Polars hands over a column that has no type.
        frame = _Stream(frame.lazy().cast({polars.Null: polars.String}).collect())
    connection.register(name, frame)


def _with_index(frame: Frame) -> Frame:
    """Return a pandas frame with its index as columns, unless that only numbers the rows."""
    levels = (frame.index.get_level_values(number) for number in range(frame.index.nlevels))
    numbers = [
        number
        for number, level in enumerate(levels)
        if level.name not in frame.columns
        and (level.name is not None or level.inferred_type not in ("integer", "empty"))
    ]
    return frame.reset_index(numbers) if numbers else frame


class _Stream:
    """Hides that a frame is Polars', which DuckDB would read through Arrow's library."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)
