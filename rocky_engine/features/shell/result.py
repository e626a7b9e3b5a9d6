"""What `rocky shell` reports."""

import math

from rocky_engine.adapters.interface import TextRows
from rocky_engine.documents import Document, Value
from rocky_engine.sql.types import INTEGER, NUMBER

Cell = bool | int | float | str | None


class ResultColumn(Value):
    name: str
    type: str

    @property
    def is_number(self) -> bool:
        return bool(NUMBER.fullmatch(self.type))


class StatementResult(Value):
    statement: str
    columns: tuple[ResultColumn, ...] = ()  # none for a statement that returns no rows
    rows: tuple[tuple[Cell, ...], ...] = ()
    truncated: bool | None = None

    @classmethod
    def of(cls, statement: str, found: TextRows | None, limit: int | None) -> "StatementResult":
        if found is None:
            return cls(statement=statement)
        pairs = zip(found.names, found.types, strict=True)
        return cls(
            statement=statement,
            columns=tuple(ResultColumn(name=name, type=kind) for name, kind in pairs),
            rows=tuple(tuple(map(_cell, row, found.types)) for row in found.rows[:limit]),
            truncated=(limit is not None and len(found.rows) > limit) or None,
        )


class ShellResult(Document):
    command: str = "shell"
    results: tuple[StatementResult, ...]
    error: str | None = None
    interrupted: bool | None = None


def _cell(text: str | None, kind: str) -> Cell:
    """Text, unless JSON has a form that loses nothing."""
    if text is None:
        return None
    if kind == "BOOLEAN":
        return text == "true"
    if kind in ("FLOAT", "DOUBLE") and math.isfinite(float(text)):
        return float(text)
    return int(text) if INTEGER.fullmatch(kind) else text
