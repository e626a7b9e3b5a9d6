"""What governance asks of one table on a server."""

from collections.abc import Mapping
from dataclasses import dataclass

from rocky_engine.model.masks import Mask

# With the days that Delta assumes when a table does not have the property.
DELTA_RETENTION = {"delta.logRetentionDuration": 30, "delta.deletedFileRetentionDuration": 7}


@dataclass
class TableRules:
    env: str
    tags: Mapping[str, str]  # by folded column
    masks: Mapping[str, Mask | None]  # of the columns that are not shown as they are; None: NULL
    retention_days: int | None
    retention_was_set: bool = False  # by this run


def delta_retention(days: int) -> dict[str, str]:
    return dict.fromkeys(DELTA_RETENTION, f"interval {days} days")
