"""The columns that a strategy adds to a model's query, and which its readers may select."""

from typing import NamedTuple

from rocky_engine.model.model import Model
from rocky_engine.model.strategy import Snapshot
from rocky_engine.sql.names import quote


class AddedColumn(NamedTuple):
    name: str
    type: str
    value: str  # as SQL, for a first build


def strategy_columns(spec: Model) -> list[AddedColumn]:
    strategy = spec.strategy
    if not isinstance(strategy, Snapshot):
        return []
    meta = strategy.snapshot_meta_column_names
    since = quote(strategy.updated_at) if strategy.updated_at else "now()"
    columns = [
        AddedColumn(meta.valid_from, "TIMESTAMP", since),
        AddedColumn(meta.valid_to, "TIMESTAMP", strategy.valid_to_current or "NULL"),
        AddedColumn(meta.is_current, "BOOLEAN", "true"),
        AddedColumn(meta.snapshot_id, "VARCHAR", "md5(CAST(uuid() AS VARCHAR))"),
    ]
    if strategy.deletes == "new_record":
        columns.append(AddedColumn(meta.is_deleted, "BOOLEAN", "false"))
    return columns
