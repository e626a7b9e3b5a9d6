"""A model's `[[tests]]`, `[[use_test]]` and `[[test]]` tables."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from rocky_engine.errors import did_you_mean
from rocky_engine.model.contract import Promise
from rocky_engine.settings import Identifier, Settings
from rocky_engine.severity import CheckSeverity

Comparison = Literal["lt", "lte", "gt", "gte", "eq", "ne", "<", "<=", ">", ">=", "==", "!="]

# For each type of test: the keys that it needs, and the others that it may have.
_KEYS = {
    "not_null": ("column", ""),
    "unique": ("column", ""),
    "not_in_future": ("column", ""),
    "accepted_values": ("column values", ""),
    "relationships": ("column to_table to_column", ""),
    "expression": ("expression", "column"),
    "row_count_range": ("", "min max"),
    "in_range": ("column", "min max"),
    "regex_match": ("column pattern", ""),
    "aggregate": ("op cmp value", "column"),
    "composite": ("columns", "kind"),
    "unique_expr": ("key_expr", "column"),
    "older_than_n_days": ("column days", ""),
}
_COMMON_KEYS = {"type", "name", "severity", "filter"}


class DataTest(Settings):
    """An assertion about the rows of a built table."""

    type: str
    name: Identifier | None = None
    severity: CheckSeverity = CheckSeverity.ERROR
    filter: str | None = None
    column: Identifier | None = None
    values: tuple[str | int | bool, ...] = ()
    to_table: str | None = None
    to_column: Identifier | None = None
    expression: str | None = None
    min: Decimal | None = None
    max: Decimal | None = None
    pattern: str | None = None
    op: Literal["sum", "count", "avg", "min", "max"] | None = None
    cmp: Comparison | None = None
    value: Decimal | None = None
    kind: Literal["unique"] = "unique"
    columns: tuple[Identifier, ...] = Field((), min_length=2)
    key_expr: str | None = None
    days: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _has_the_keys_of_its_type(self) -> Self:
        if self.type not in _KEYS:
            hint = did_you_mean(self.type, _KEYS, f"use one of {', '.join(_KEYS)}")
            raise ValueError(f"unknown test type {self.type!r}; {hint}")
        needed, optional = (keys.split() for keys in _KEYS[self.type])
        if self.type == "aggregate" and self.op != "count":
            needed.append("column")
        for key in needed:
            if getattr(self, key) in (None, (), ""):
                raise ValueError(f"a {self.type} test needs `{key}`")
        given = self.model_fields_set & DataTest.model_fields.keys()
        for key in sorted(given - {*needed, *optional, *_COMMON_KEYS}):
            raise ValueError(f"a {self.type} test has no use for `{key}`")
        if "min" in optional and self.min is None and self.max is None:
            raise ValueError(f"a {self.type} test needs `min` or `max`")
        return self


class UseTest(Settings):
    """Applies a table of `test_definitions.toml`."""

    name: Identifier
    column: Identifier | None = None
    severity: CheckSeverity | None = None
    filter: str | None = None


class Given(Settings):
    ref: str
    rows: tuple[dict[str, Any], ...] = ()


class Expectation(Settings):
    rows: tuple[dict[str, Any], ...] = ()
    ordered: bool = False


class UnitTest(Settings):
    """The rows that a model must give for the rows that it is given."""

    name: str
    description: str | None = None
    given: tuple[Given, ...] = ()
    expect: Expectation

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        if key in DataTest.known_keys():
            return "[[test]] is a unit test; a check on the built table is [[tests]]"
        return super().unknown_key_hint(key)


@dataclass(frozen=True)
class CheckText:
    """A test or a part of a contract. Most select the rows that break them."""

    name: str
    kind: str
    column: str | None
    severity: CheckSeverity
    sql: str  # names its model as any other SQL would, so it follows the model's table
    promises: tuple[Promise, ...] = ()  # of a contract: judged by the columns, and not by the query
    limit: float = 0  # of a check that measures something
    sample_size: int = 0  # how many keys `cross_source_overlap` shows
    setting: str = ""  # the dotted name of the model's setting that declares it
