"""The `[strategy]` table of a model."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rocky_engine.errors import did_you_mean
from rocky_engine.model.partitions import Grain, Partition
from rocky_engine.settings import Identifier, Settings
from rocky_engine.sql.names import fold, literal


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


class MaterializedView(Settings):
    type: Literal["materialized_view"]


class DynamicTable(Settings):
    type: Literal["dynamic_table"]
    target_lag: Annotated[
        str,
        _matching(
            r"downstream|\d+ +(second|minute|hour|day)s?",
            "'downstream' or a lag such as '5 minutes'",
        ),
    ]


class Ephemeral(Settings):
    type: Literal["ephemeral"]


class KeepsRows(Settings):
    """A strategy that adds to the rows of earlier builds, which the sources may have lost since."""

    on_logic_change: Literal["rebuild", "keep_rows"] = "rebuild"

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that give the stored rows their meaning, unlike those that pace a build."""
        settings = (appends(self) or self).model_dump(mode="json", exclude=_PACING)
        return {key: value for key, value in settings.items() if key not in self.inert.split()}


_PACING = {"lookback", "batch_size", "first_partition", "on_schema_change", "on_logic_change"}


class Incremental(KeepsRows):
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


class Microbatch(KeepsRows):
    type: Literal["microbatch"]
    timestamp_column: Identifier

    inert = "granularity"

    def as_incremental(self) -> Incremental:
        return Incremental(type="incremental", timestamp_column=self.timestamp_column)


Key = Annotated[ColumnList, Field(min_length=1)]


class Merge(KeepsRows):
    type: Literal["merge"]
    unique_key: Key
    update_columns: ColumnList | None = None


class DeleteInsert(KeepsRows):
    type: Literal["delete_insert"]
    partition_by: Key


class TimeInterval(KeepsRows):
    type: Literal["time_interval"]
    time_column: Identifier
    granularity: Grain
    lookback: NonNegativeInt = 0
    batch_size: PositiveInt = 1
    first_partition: str | None = None

    @field_validator("first_partition", mode="before")
    @classmethod
    def _as_key(cls, value: object, info: ValidationInfo) -> str:
        """TOML reads an unquoted date or year as one. A key of another grain is rounded down."""
        partition = Partition.parse(str(value))
        return Partition.at(partition.start, info.data.get("granularity", partition.grain)).key


class SnapshotColumns(Settings):
    valid_from: Identifier = "valid_from"
    valid_to: Identifier = "valid_to"
    is_current: Identifier = "is_current"
    snapshot_id: Identifier = "snapshot_id"
    is_deleted: Identifier = "is_deleted"

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """dbt's keys are accepted too."""
        renamed = {key.removeprefix("dbt_"): name for key, name in table.items()}
        return {"snapshot_id" if key == "scd_id" else key: name for key, name in renamed.items()}

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        names = [fold(name) for name in self.model_dump().values()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two columns are named {name!r}; give each a name of its own")
        return self


class Snapshot(Settings):
    """What is missing here is reported by the compiler, which has a code for it."""

    type: Literal["snapshot"]
    unique_key: ColumnList = ()
    strategy: Literal["timestamp", "check"] = "timestamp"
    updated_at: Identifier | None = None
    check_cols: Literal["all"] | ColumnList = ()
    hard_deletes: Literal["ignore", "invalidate", "new_record"] | None = None
    invalidate_hard_deletes: bool = False
    valid_to_current: str | None = None  # as SQL
    snapshot_meta_column_names: SnapshotColumns = Field(default_factory=SnapshotColumns)

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        return {"strategy": "check", **table} if "check_cols" in table else table

    @field_validator("valid_to_current", mode="before")
    @classmethod
    def _as_sql(cls, value: object) -> str:
        return literal(str(value)) if re.match(r"\d{4}-", str(value)) else str(value)

    @model_validator(mode="after")
    def _has_one_way_to_delete(self) -> Self:
        if self.invalidate_hard_deletes and self.deletes != "invalidate":
            raise ValueError("`invalidate_hard_deletes` contradicts `hard_deletes`; keep one")
        return self

    @property
    def deletes(self) -> str:
        return self.hard_deletes or ("invalidate" if self.invalidate_hard_deletes else "ignore")


class ContentAddressed(Settings):
    type: Literal["content_addressed"]
    storage_prefix: str  # a folder, relative to the project
    partition_columns: ColumnList = ()

    @field_validator("storage_prefix")
    @classmethod
    def _is_local(cls, prefix: str) -> str:
        # A URL may carry credentials, so only its scheme is repeated.
        if remote := re.match(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/", prefix):
            raise ValueError(
                f"{remote[1]}:// is not supported in this version; give the path of a local "
                "folder, such as 'lake/orders'"
            )
        if not prefix or prefix != prefix.strip() or not prefix.isprintable():
            raise ValueError("it must be the path of a folder, such as 'lake/orders'")
        return prefix

    @field_validator("partition_columns")
    @classmethod
    def _are_distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(map(fold, names))) < len(names):
            raise ValueError("a column is listed twice; keep one")
        return names


class SeedLoad(Settings):
    """The strategy of every seed. No sidecar can choose it."""

    type: Literal["seed"]
    contents: str  # a hash of the file's text
    reading: str  # a hash of the settings that the file is loaded with


_Built = (
    FullRefresh
    | View
    | MaterializedView
    | DynamicTable
    | Ephemeral
    | Incremental
    | Microbatch
    | Merge
    | DeleteInsert
    | TimeInterval
    | Snapshot
    | ContentAddressed
)


def _known_type(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    built = [get_args(kind.model_fields["type"].annotation)[0] for kind in get_args(_Built)]
    name = table.get("type", "full_refresh")
    choices = f"use one of {', '.join(built)}"
    if "type" not in table and table:
        raise ValueError(f"it has no `type`; {choices}")
    if name not in built:
        raise ValueError(f"unknown type {name!r}; {did_you_mean(str(name), built, choices)}")
    return {**table, "type": name}


Strategy = Annotated[
    _Built | SeedLoad,
    Field(discriminator="type"),
    BeforeValidator(_known_type),
]


def appends(strategy: Settings) -> Incremental | None:
    """The strategy as an incremental one, if it adds rows by a timestamp."""
    if isinstance(strategy, Microbatch):
        return strategy.as_incremental()
    return strategy if isinstance(strategy, Incremental) else None


def time_column_of(strategy: Strategy) -> str | None:
    """The column by which the strategy dates its rows, if it has one."""
    if isinstance(strategy, TimeInterval):
        return strategy.time_column
    if isinstance(strategy, Snapshot):
        return strategy.updated_at
    appending = appends(strategy)
    return appending.timestamp_column if appending else None


# The types whose every build replaces all rows.
REPLACING = frozenset(["full_refresh", "view", "content_addressed", "seed"])
# The types whose tables may hold rows that no query gives any more.
KEEPING = frozenset(
    ["incremental", "microbatch", "merge", "delete_insert", "time_interval", "snapshot"]
)


def strategy_from(recorded: Mapping[str, object]) -> Strategy:
    """The strategy that a recipe holds with every default written out."""
    given = {key: value for key, value in recorded.items() if value not in (None, [])}
    return TypeAdapter(Strategy).validate_python(given)
