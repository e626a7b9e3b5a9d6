"""The watermark of a copy, read from its table."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from rocky_engine.adapters.interface import Session
from rocky_engine.model.model import Model
from rocky_engine.sql.names import TableName, fold

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def newest(session: Session, model: Model, table: TableName) -> datetime | None:
    """Of an incremental copy, if its timestamp column holds a point in time."""
    strategy = model.strategy.appending
    name = fold(strategy.timestamp_column) if strategy else None
    columns = [column for column in session.columns(table) if fold(column.name) == name]
    for found in session.scan(table, columns).watermarks if columns else ():
        if found and found.nanoseconds is not None:
            with suppress(OverflowError):
                return _EPOCH + timedelta(microseconds=found.nanoseconds // 1000)
    return None
