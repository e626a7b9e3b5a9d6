"""The rows of one `[[test.given]]`, as a view with a type for each column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from rocky_engine.errors import ProjectError, WarehouseError, did_you_mean
from rocky_engine.features.scratch.database import Scratch
from rocky_engine.model.tests import Given
from rocky_engine.sql.analysis import parse
from rocky_engine.sql.names import TableName, fold, literal, quote
from rocky_engine.sql.nullability import InferredColumns
from rocky_engine.sql.query import TableRef
from rocky_engine.sql.tree import Call, columns_in, walk

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_TEMPORAL_TEXT = {
    "DATE": _DATE,
    "TIMESTAMP": rf"{_DATE}({_TIME})?",
    "TIMESTAMPTZ": rf"{_DATE}({_TIME}(Z|[+-]\d\d(:?\d\d)?)?)?",
}
_INTEGER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER")

AMBIGUOUS_CALL = re.compile(r'best candidate function for the function call "([^(]+)\(.*"NULL"')

_NO_SUCH_COLUMN = re.compile(r"not found|does not have a column|does not exist on|cannot be refer")
_LIKELY_TYPES = ("DATE", "TIMESTAMP", "INTEGER", "BIGINT", "DOUBLE", "VARCHAR")


@dataclass
class Fixture:
    ref: str
    table: TableName
    rows: list[dict[str, Any]]  # with folded keys
    columns: dict[str, str | None]  # None where the values decide the type
    complete: bool  # the real table is known to have no other column

    @classmethod
    def of(cls, given: Given, table: TableName, shape: InferredColumns) -> "Fixture":
        columns = {column.name: column.type for column in shape.columns}
        for key in (key for row in given.rows for key in row):
            if fold(key) in map(fold, columns):
                continue
            if shape.complete:
                raise ProjectError(
                    f"the given '{given.ref}' has no column '{key}'",
                    hint=did_you_mean(key, columns, f"its columns are {', '.join(columns)}"),
                )
            columns[key] = None
        rows = [{fold(key): value for key, value in row.items()} for row in given.rows]
        return cls(given.ref, table, rows, columns, shape.complete)

    def temporal_type(self, column: str) -> str | None:
        """Return the type of an untyped column whose strings all look like dates or times."""
        values = self.values(column)
        if self.columns[column] or not any(isinstance(value, str) for value in values):
            return None
        for kind, pattern in _TEMPORAL_TEXT.items():
            if all(re.fullmatch(pattern, str(value)) for value in values):
                return kind
        return None

    def create(self, scratch: Scratch, as_text: Collection[str]) -> None:
        """Create the rows as a view, as a table could not leave an all-NULL column untyped."""
        items, given = [], [column for column in self.columns if self.values(column)]
        types = {
            column: kind or (None if column in as_text else self.temporal_type(column))
            for column, kind in self.columns.items()
        }
        for column, kind in types.items():
            items.append(
                f"{quote(column) if column in given else _cast(None, kind)} AS {quote(column)}"
            )
        for column in given:
            self._refuse_rounding(column)
        rows = [
            ", ".join(["0", *(_cast(row.get(fold(c)), types[c]) for c in given)])
            for row in self.rows
        ]
        names = ", ".join(map(quote, ["__rocky_row", *given]))
        source = f"(VALUES ({'), ('.join(rows or ['0'])})) AS given({names})"
        select = f"SELECT {', '.join(items or ['__rocky_row'])} FROM {source} LIMIT {len(rows)}"
        try:
            scratch.execute(f"CREATE OR REPLACE TEMP VIEW {self.table.sql} AS {select}")
            scratch.execute(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {self.table.sql}")
        except WarehouseError as error:
            raise ProjectError(
                f"the rows given for '{self.ref}' do not load: {error.message}",
                hint="give each column values of its type, and leave a key out for NULL",
            ) from None

    def values(self, column: str) -> Sequence[Any]:
        return [row[fold(column)] for row in self.rows if fold(column) in row]

    def _refuse_rounding(self, column: str) -> None:
        kind = self.columns[column] or ""
        for value in self.values(column):
            if _INTEGER.fullmatch(kind) and isinstance(value, float) and not value.is_integer():
                raise ProjectError(
                    f"column '{column}' of '{self.ref}' is {kind}, and cannot hold {value}",
                    hint="give a whole number",
                )


# A place in the SQL that reads given rows.
Use = tuple[TableRef, Fixture]


def _cast(value: Any, kind: str | None) -> str:
    if kind is None:
        return _sql(value)
    # From its digits, so that a decimal does not pass through a double.
    return f"CAST({literal(repr(value)) if isinstance(value, float) else _sql(value)} AS {kind})"


def _sql(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return str(value)
        case float():
            return _cast(value, "DOUBLE")
        case datetime():
            return _cast(value.isoformat(), "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP")
        case date():
            return _cast(value.isoformat(), "DATE")
        case time():
            return _cast(value.isoformat(), "TIME")
        case list():
            return f"[{', '.join(map(_sql, value))}]"
        case dict():
            return f"{{{', '.join(f'{literal(key)}: {_sql(v)}' for key, v in value.items())}}}"
    return literal(value)


def add_omitted_column(message: str, uses: list[Use]) -> bool:
    """Add the column that DuckDB's error misses, as NULL, and return whether there was one.

    The rows of a test may leave out columns of a table whose columns are unknown.
    """
    complaint = message.split("Candidate")[0]
    if not _NO_SUCH_COLUMN.search(complaint):
        return False
    names = [fold(name) for name in re.findall(r'"([^"]+)"', complaint)]
    candidates = [
        (written, fixture, name)
        for written, fixture in (reversed(uses) if "right side" in complaint else uses)
        for name in names[-1:]
        if not fixture.complete and name not in map(fold, fixture.columns)
    ]

    def likelihood(candidate: tuple[TableRef, Fixture, str]) -> tuple[bool, bool]:
        written, _, name = candidate
        named = any(mention.column == name for mention in written.mentions)
        return fold(written.alias or written.parts[-1]) in names[:-1], named

    if not candidates:
        return False
    _, fixture, name = max(candidates, key=likelihood)
    fixture.columns[name] = None
    return True


def type_omitted_column(message: str, sql: str, fixtures: list[Fixture]) -> bool:
    """Give a type to an all-NULL column that makes a call ambiguous, and return if one did.

    `year(NULL)` fits several functions. The result is NULL with any of them, so one is picked.
    """
    call = AMBIGUOUS_CALL.search(message)
    overloads = message.partition("Candidate functions")[2]
    parameters = re.sub(r"-> \w+", "", overloads)
    kind = next((likely for likely in _LIKELY_TYPES if likely in parameters), None)
    if not call or not kind:
        return False
    name = fold(call[1].strip('"'))
    calls = (node for node in walk(parse(sql).root) if isinstance(node, Call) and node.name == name)
    arguments = {column.name for column in columns_in(*calls)}
    for fixture in fixtures:
        for column, known in fixture.columns.items():
            if fold(column) in arguments and not known and not fixture.values(column):
                fixture.columns[column] = kind
                return True
    return False
