"""A tag on a misspelt name would leave the column that was meant in plain sight."""

from collections.abc import Collection, Iterator

from rocky_engine.errors import BuildError, did_you_mean
from rocky_engine.model.model import Model
from rocky_engine.sql.names import fold


def tagged_but_absent(model: Model, columns: Collection[str]) -> Iterator[str]:
    present = set(map(fold, columns))
    return (column for column in model.classification if fold(column) not in present)


def no_such_column(column: str, columns: Collection[str]) -> BuildError:
    return BuildError(
        f"[classification] names the column '{column}', which the table lacks",
        hint=did_you_mean(column, columns, "correct or remove it there"),
    )
