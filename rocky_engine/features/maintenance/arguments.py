"""Reads names, sizes and ages as users write them. Nothing else may reach a statement."""

import re

from rocky_engine.errors import UsageError
from rocky_engine.sql.names import IDENTIFIER, TableName, fold

DEFAULT_TARGET_SIZE = "256MB"
DEFAULT_TIME_COLUMN = "_fivetran_synced"

_CATALOG = re.compile(r"[A-Za-z0-9_-]+")
_TABLE = re.compile(rf"({_CATALOG.pattern})\.({IDENTIFIER.pattern})\.({IDENTIFIER.pattern})")
_LETTERS = "use only A-Z, a-z, 0-9 and _"
_MEGABYTES = {"": 1, "mb": 1, "gb": 1024}
_DAYS = {"": 1, "d": 1, "m": 30, "y": 365}
_LARGEST_FILE_MB = 1024 * 1024
_OLDEST_DAYS = 1000 * 365


def parse_table(text: str) -> TableName:
    match = _TABLE.fullmatch(text)
    if not match:
        raise UsageError(
            f"{text!r} is not a valid table name",
            hint=f"write catalog.schema.table, and in each part {_LETTERS}",
        )
    return TableName(*match.groups())


def parse_catalog(text: str) -> str:
    if not _CATALOG.fullmatch(text):
        raise UsageError(f"{text!r} is not a valid catalog name", hint=f"{_LETTERS}, or -")
    return fold(text)


def parse_column(text: str) -> str:
    if not IDENTIFIER.fullmatch(text):
        raise UsageError(f"{text!r} is not a valid column name", hint=_LETTERS)
    return text


def parse_megabytes(text: str) -> int:
    size = _quantity(text, _MEGABYTES)
    if not size or size > _LARGEST_FILE_MB:
        raise UsageError(
            f"{text!r} is not a valid target size",
            hint="write a whole number from 1MB to 1024GB, such as 256MB or 1GB",
        )
    return size


def parse_days(text: str) -> int:
    days = _quantity(text, _DAYS)
    if days is None or days > _OLDEST_DAYS:
        raise UsageError(
            f"{text!r} is not a valid duration",
            hint="write whole days, months or years, such as 90d, 6m or 1y, up to 1000y",
        )
    return days


def _quantity(text: str, units: dict[str, int]) -> int | None:
    match = re.fullmatch(r"([0-9]{1,9}) ?([a-z]*)", fold(text))
    return int(match[1]) * units[match[2]] if match and match[2] in units else None
