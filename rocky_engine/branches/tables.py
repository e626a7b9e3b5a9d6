"""Compares two tables: their columns by name, and their rows as multisets."""

import re
from collections.abc import Sequence
from contextlib import suppress

from rocky_engine.documents import Value
from rocky_engine.errors import WarehouseError
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.warehouse.facts import Column
from rocky_engine.warehouse.interface import Session

SAMPLE_ROWS = 5
_SAMPLE_CHARACTERS = 200
# Within one of these, a column that was retyped is compared by value: 10 equals 10.0.
_FAMILIES = (
    re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)"),
    re.compile(r"DATE|TIMESTAMP(_\w+)?"),
)

_Pair = tuple[Column, Column]  # the branch's, and production's


class ColumnChange(Value):
    name: str
    production_type: str | None = None
    branch_type: str | None = None


class ColumnDiff(Value):
    added: tuple[ColumnChange, ...]
    removed: tuple[ColumnChange, ...]
    retyped: tuple[ColumnChange, ...]

    @property
    def changes(self) -> tuple[ColumnChange, ...]:
        return self.added + self.removed + self.retyped


class SampleRow(Value):
    values: tuple[str | None, ...]  # as text, one for each compared column
    copies: int  # how many more times this side has the row than the other


class RowDiff(Value):
    compared_columns: tuple[str, ...]
    only_in_branch: int
    only_in_production: int
    branch_samples: tuple[SampleRow, ...]
    production_samples: tuple[SampleRow, ...]


def compare(
    session: Session, branch: TableName, production: TableName
) -> tuple[ColumnDiff, RowDiff | None]:
    """With no column in common, rows cannot be compared."""
    ours = {fold(column.name): column for column in session.columns(branch)}
    theirs = {fold(column.name): column for column in session.columns(production)}
    shared = [(column, theirs[key]) for key, column in ours.items() if key in theirs]
    columns = ColumnDiff(
        added=tuple(
            ColumnChange(name=column.name, branch_type=_type(column))
            for key, column in ours.items()
            if key not in theirs
        ),
        removed=tuple(
            ColumnChange(name=column.name, production_type=_type(column))
            for key, column in theirs.items()
            if key not in ours
        ),
        retyped=tuple(
            ColumnChange(name=new.name, production_type=_type(old), branch_type=_type(new))
            for new, old in shared
            if _type(new) != _type(old)
        ),
    )
    if not shared:
        return columns, None
    if any(map(_is_one_family, shared)):
        # Two wide numeric types may have no common type that holds all of their values.
        with suppress(WarehouseError):
            return columns, _rows(session, branch, production, shared, by_value=True)
    return columns, _rows(session, branch, production, shared, by_value=False)


def _type(column: Column) -> str:
    return f"{column.type} COLLATE {column.collation}" if column.collation else column.type


def _is_one_family(pair: _Pair) -> bool:
    new, old = pair[0].type, pair[1].type
    return new != old and any(each.fullmatch(new) and each.fullmatch(old) for each in _FAMILIES)


def _comparable(session: Session, pair: _Pair, by_value: bool) -> str:
    new, old = pair
    is_exact = new.type == old.type and session.can_checksum(new)
    if (is_exact and not new.collation and not old.collation) or (
        by_value and _is_one_family(pair)
    ):
        return quote(new.name)
    # Under a collation, 'a' would equal 'A'.
    return f"CAST({quote(new.name)} AS VARCHAR) COLLATE C"


def _rows(
    session: Session,
    branch: TableName,
    production: TableName,
    shared: Sequence[_Pair],
    by_value: bool,
) -> RowDiff:
    """One pass over each table: a row counts +1 in the branch and -1 in production."""
    names = [quote(f"c{position}") for position in range(len(shared))]
    values = ", ".join(
        f"{_comparable(session, pair, by_value)} AS {name}"
        for pair, name in zip(shared, names, strict=True)
    )
    query = f"""
        SELECT {", ".join(names)}, CAST(sum(side) AS BIGINT) AS surplus
        FROM (
            SELECT {values}, 1 AS side FROM {branch.sql}
            UNION ALL
            SELECT {values}, -1 AS side FROM {production.sql}
        )
        GROUP BY ALL HAVING sum(side) <> 0
    """
    with session.transaction(), session.staged(query) as differing:
        [(only_in_branch, only_in_production)] = session.execute(
            f"SELECT sum(greatest(surplus, 0)), sum(greatest(-surplus, 0)) FROM {differing.sql}"
        )
        return RowDiff(
            compared_columns=tuple(new.name for new, _ in shared),
            only_in_branch=only_in_branch or 0,
            only_in_production=only_in_production or 0,
            branch_samples=_samples(session, differing, names, "surplus > 0"),
            production_samples=_samples(session, differing, names, "surplus < 0"),
        )


def _samples(
    session: Session, differing: TableName, names: Sequence[str], side: str
) -> tuple[SampleRow, ...]:
    """Sorted, so that a changed row and its former self tend to stand at the same place."""
    texts = ", ".join(f"CAST({name} AS VARCHAR)" for name in names)
    rows = session.execute(
        f"SELECT abs(surplus), {texts} FROM {differing.sql} WHERE {side} "
        f"ORDER BY {', '.join(names)} LIMIT {SAMPLE_ROWS}"
    )
    return tuple(SampleRow(values=tuple(map(_cut, values)), copies=n) for n, *values in rows)


def _cut(text: str | None) -> str | None:
    return f"{text[:_SAMPLE_CHARACTERS]}..." if text and len(text) > _SAMPLE_CHARACTERS else text
