"""The checks of a replicated table that measure something, and select no offending rows."""

from decimal import Decimal
from typing import Any

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import RockyError
from rocky_engine.model.graph import Check
from rocky_engine.model.model import Model
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.rewrite import subquery

KINDS = ("row_count", "column_match", "null_rate", "custom", "cross_source_overlap")
_SAMPLE_CHARACTERS = 300


def measure(
    session: Session,
    check: Check,
    sql: str,
    compared: tuple[TableName, TableName | None] | None,
    added: list[str],
) -> dict[str, Any]:
    """Return the fields of a check's result.

    `compared` are the source and the replicated table. `added` are the metadata columns, which the
    source lacks.
    """
    if check.kind == "cross_source_overlap":
        return _overlap(session, check, sql)
    if check.kind == "column_match":
        tables = filter(None, compared or ())
        source, target = ([column.name for column in session.columns(table)] for table in tables)
        missing = tuple(name for name in source if fold(name) not in map(fold, target))
        extra = tuple(name for name in target if fold(name) not in map(fold, source + added))
        return {"passed": not (missing or extra), "missing": missing, "extra": extra}
    match check.kind, session.execute(sql):
        case "row_count", [(theirs, ours)]:
            return {"passed": theirs == ours, "source_count": theirs, "target_count": ours}
        case "null_rate", [(rows, filled)]:
            rate = (rows - filled) / (rows or 1)
            return {"passed": rate <= check.limit, "null_rate": rate, "threshold": check.limit}
        case _, [(int() | float() | Decimal() as value,)] if value % 1 == 0:
            found = {"query": sql, "result_value": int(value), "threshold": int(check.limit)}
            return {"passed": value <= check.limit, **found}
    raise RockyError("its query must give one whole number, such as a count")


def _overlap(session: Session, check: Check, sql: str) -> dict[str, Any]:
    counted = f"{session.dialect.builtin('count')}(*)"
    [(count,)] = session.execute(f"SELECT {counted} FROM {subquery(sql)} AS shared_keys")
    rows = min(count, check.sample_size)
    shown = session.sample(sql, rows, _SAMPLE_CHARACTERS) if rows else None
    return {
        "passed": count <= check.limit,
        "overlap_count": count,
        "contributing_tables": tuple(str(e) for e in check.relations if not isinstance(e, str)),
        "threshold": int(check.limit),
        "sample": shown.as_structs() if shown else None,
        "offending": shown,
    }


def anomaly(model: Model, before: int | None, now: int | None) -> str | None:
    """Return a warning if the number of rows has jumped since the table was last replicated."""
    if not (model.anomaly_threshold_pct and before) or now is None:
        return None
    change = (now - before) / before * 100
    if abs(change) <= model.anomaly_threshold_pct:
        return None
    return f"{model.target.short} went from {before:,} to {now:,} rows ({change:+.0f}%)"
