"""The newest timestamp of each replicated table. They are shown, and no build relies on one."""

from collections.abc import Mapping
from datetime import UTC, datetime

from sqlalchemy import func, select

from rocky_engine.documents import Value
from rocky_engine.state.store import Store
from rocky_engine.state.tables import watermarks


class StoredWatermark(Value):
    table: str
    pipeline: str
    last_value: datetime
    updated_at: datetime


def list_watermarks(store: Store) -> tuple[StoredWatermark, ...]:
    return tuple(store.records(select(watermarks).order_by(watermarks.c.table), StoredWatermark))


def set_watermarks(store: Store, pipeline: str, values: Mapping[str, datetime | None]) -> None:
    """Set the tables' watermarks in one transaction. A value of None clears one."""
    of_all = {"pipeline": pipeline, "updated_at": datetime.now(UTC)}
    with store.transaction() as connection:
        for table, value in values.items():
            connection.execute(
                watermarks.delete().where(func.lower(watermarks.c.table) == func.lower(table))
            )
            if value is not None:
                connection.execute(
                    watermarks.insert(), of_all | {"table": table, "last_value": value}
                )
