"""What governance asks of one table on a server."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from rocky_engine.hashing import digest

# With the days that Delta assumes when a table does not have the property.
DELTA_RETENTION = {"delta.logRetentionDuration": 30, "delta.deletedFileRetentionDuration": 7}


class Mask(StrEnum):
    HASH = "hash"
    REDACT = "redact"
    PARTIAL = "partial"
    NONE = "none"  # a decision to show the column, unlike a tag that has no mask


@dataclass
class TableRules:
    env: str
    tags: Mapping[str, str]  # by folded column
    masks: Mapping[str, Mask | None]  # of the columns that are not shown as they are; None: NULL
    retention_days: int | None
    retention_was_set: bool = False  # by this run


def delta_retention(days: int) -> dict[str, str]:
    return dict.fromkeys(DELTA_RETENTION, f"interval {days} days")


def env_mark(env: str) -> str:
    """What stands for an environment in the names of its masking policies."""
    return digest(env)[:8]
