"""What is known about the columns of a relation."""

from dataclasses import dataclass

from rocky_engine.sql.names import fold


@dataclass(frozen=True)
class ShapeColumn:
    name: str
    type: str | None = None
    null_cause: str | None = None  # what puts NULL in it, where that can be shown


@dataclass(frozen=True)
class InferredColumns:
    columns: tuple[ShapeColumn, ...] = ()
    complete: bool = False  # it has these columns, in this order, and no others

    @classmethod
    def of(cls, types: dict[str, str | None]) -> "InferredColumns":
        return cls(tuple(ShapeColumn(name, kind) for name, kind in types.items()), complete=True)

    def find(self, name: str) -> ShapeColumn | None:
        return next((each for each in self.columns if fold(each.name) == fold(name)), None)
