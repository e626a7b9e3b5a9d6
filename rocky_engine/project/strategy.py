"""The `[strategy]` table of a model."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from rocky_engine.errors import did_you_mean
from rocky_engine.project.settings import Identifier, Settings

_NOT_BUILT = (
    "merge",
    "delete_insert",
    "time_interval",
    "snapshot",
    "content_addressed",
    "materialized_view",
    "dynamic_table",
)


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return AfterValidator(check)


Interval = Annotated[
    str,
    _matching(r"\d+ *(second|minute|hour|day|week|month|year)s?", "a duration such as '2 days'"),
]
QualifiedColumn = Annotated[str, _matching(r"\w+(\.\w+)?", "a column such as 'o.updated_at'")]
ColumnList = Annotated[
    tuple[Identifier, ...], BeforeValidator(lambda keys: [keys] if isinstance(keys, str) else keys)
]


class FullRefresh(Settings):
    type: Literal["full_refresh"] = "full_refresh"


class View(Settings):
    type: Literal["view"]


class Ephemeral(Settings):
    type: Literal["ephemeral"]


class Incremental(Settings):
    type: Literal["incremental"]
    timestamp_column: Identifier
    filter_column: QualifiedColumn | None = None
    lookback: Interval | None = None
    unique_key: ColumnList = ()
    on_schema_change: Literal["fail", "append_new_columns"] = "fail"

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        if "watermark" in table and "timestamp_column" in table:
            raise ValueError("`watermark` is another name for `timestamp_column`; keep one")
        return {"timestamp_column" if key == "watermark" else key: v for key, v in table.items()}


class Microbatch(Settings):
    type: Literal["microbatch"]
    timestamp_column: Identifier

    inert = "granularity"

    def as_incremental(self) -> Incremental:
        return Incremental(type="incremental", timestamp_column=self.timestamp_column)


def _known_type(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    built = ["full_refresh", "view", "ephemeral", "incremental", "microbatch"]
    name = table.get("type", "full_refresh")
    choices = f"use one of {', '.join(built)}"
    if "type" not in table and table:
        raise ValueError(f"it has no `type`; {choices}")
    if name in _NOT_BUILT:
        raise ValueError(f"the {name!r} strategy is not built in this version; {choices}")
    if name not in built:
        raise ValueError(f"unknown type {name!r}; {did_you_mean(str(name), built, choices)}")
    return {**table, "type": name}


Strategy = Annotated[
    FullRefresh | View | Ephemeral | Incremental | Microbatch,
    Field(discriminator="type"),
    BeforeValidator(_known_type),
]


def appends(strategy: Strategy) -> Incremental | None:
    """The strategy as an incremental one, if it adds rows by a timestamp."""
    if isinstance(strategy, Microbatch):
        return strategy.as_incremental()
    return strategy if isinstance(strategy, Incremental) else None
