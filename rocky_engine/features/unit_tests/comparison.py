"""Compares a model's rows with the expected ones, and words the difference."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from rocky_engine.errors import HIDDEN, ProjectError, did_you_mean
from rocky_engine.features.scratch.database import Scratch
from rocky_engine.model.tests import Expectation
from rocky_engine.sql.names import fold, literal

Row = dict[str, Any]

_ROWS_SHOWN = 10
# TOML has no such values, so DuckDB reads them from strings.
_FROM_TEXT = ("INTERVAL", "BLOB")


def compare(
    scratch: Scratch,
    expect: Expectation,
    types: Mapping[str, str | None],
    rows: Sequence[tuple[Any, ...]],
    hidden: Collection[str] = (),
) -> str | None:
    """Return the difference, or None if they agree on each column that an expected row names.

    The returned values of the `hidden` columns are compared, and not shown.
    """
    spelled = {fold(name): name for name in types}
    for key in (key for row in expect.rows for key in row if fold(key) not in spelled):
        raise ProjectError(
            f"the test expects the column '{key}', which the model does not have",
            hint=did_you_mean(key, types, f"its columns are {', '.join(types)}"),
        )
    written = [{spelled[fold(key)]: value for key, value in row.items()} for row in expect.rows]
    columns = [name for name in types if not written or any(name in row for row in written)]
    expected = [{c: _read(scratch, row.get(c), types[c]) for c in columns} for row in written]
    whole = (dict(zip(types, row, strict=False)) for row in rows)
    actual = [{column: row[column] for column in columns} for row in whole]

    def same(one: Row, other: Row) -> bool:
        return all(_equal(one[c], other[c], "FLOAT" in (types[c] or "")) for c in columns)

    def masked(found: Sequence[Row]) -> list[Row]:
        return [{c: HIDDEN if c in hidden else v for c, v in row.items()} for row in found]

    missing, unexpected = [], list(actual)
    for row in expected:
        match = next((i for i, other in enumerate(unexpected) if same(row, other)), None)
        if match is None:
            missing.append(row)
        else:
            del unexpected[match]
    if missing or unexpected:
        head = f"the rows differ: {len(expected)} expected, {len(actual)} returned"
        return "\n".join(
            [head, *_listed("missing", missing), *_listed("unexpected", masked(unexpected))]
        )
    for number, (row, other) in enumerate(zip(expected, actual, strict=True), 1):
        if expect.ordered and not same(row, other):
            head = f"the rows are right, but their order differs from row {number} on"
            return "\n".join(
                [head, *_listed("expected", [row]), *_listed("returned", masked([other]))]
            )
    return None


def _read(scratch: Scratch, value: Any, kind: str | None) -> Any:
    if isinstance(value, str) and kind in _FROM_TEXT:
        [(parsed,)] = scratch.execute(f"SELECT TRY_CAST({literal(value)} AS {kind})")
        return value if parsed is None else parsed
    return value


def _equal(expected: Any, actual: Any, single_precision: bool) -> bool:
    """Return whether two values agree. The expected one is never rounded: 1.5 is not 2."""
    if expected is None or actual is None or isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    try:
        match actual:
            case float():
                tolerance = 1e-6 if single_precision else 1e-12
                both_nan = math.isnan(actual) and math.isnan(float(expected))
                return both_nan or math.isclose(float(expected), actual, rel_tol=tolerance)
            case int() | Decimal():
                return Decimal(str(expected)) == actual
            case date():
                return _instant(expected) == _instant(actual)
            case time():
                return time.fromisoformat(str(expected)) == actual
            case UUID():
                return UUID(str(expected)) == actual
            case list() | tuple() if isinstance(expected, list):
                pairs = zip(expected, actual, strict=True)
                return all(_equal(one, other, single_precision) for one, other in pairs)
            case dict() if isinstance(expected, dict):
                fields = {str(key): value for key, value in actual.items()}
                keys = fields.keys() | expected.keys()
                return all(_equal(expected.get(k), fields.get(k), single_precision) for k in keys)
    except (ValueError, TypeError, ArithmeticError):
        return False
    return bool(expected == actual)


def _instant(value: Any) -> datetime:
    moment = datetime.fromisoformat(str(value))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _listed(title: str, rows: Sequence[Row]) -> Iterator[str]:
    for row in rows[:_ROWS_SHOWN]:
        yield f"  {title + ':':<11} {_shown(row)}"
    if len(rows) > _ROWS_SHOWN:
        yield f"  and {len(rows) - _ROWS_SHOWN} more {title}"


def _shown(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case str() | bool():
            return json.dumps(value, ensure_ascii=False)
        case list() | tuple():
            return f"[{', '.join(map(_shown, value))}]"
        case dict():
            return f"{{ {', '.join(f'{key} = {_shown(item)}' for key, item in value.items())} }}"
    return str(value)
