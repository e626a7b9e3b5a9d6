"""What a warehouse can say about its contents."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from rocky_engine.documents import Value
from rocky_engine.sql.names import TableName

# Before a seed's name, where a stamp has the model's.
SEED_PREFIX = "seed:"

_STAMP = re.compile(r"rocky build=(\S+) model=(\S+) logic=(\S+)(?: partitions=(\S+))?")


def new_build_id(store_id: str) -> str:
    return f"{store_id}-{secrets.token_hex(10)}"


def store_of(build_id: str) -> str:
    """The state store that recorded a build."""
    return build_id.partition("-")[0]


class Interval(NamedTuple):
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Stamp:
    """The comment that a build leaves on its table, in the transaction that writes it."""

    build_id: str
    model: str
    # The logic key that the oldest rows were built with. An append leaves it as it was.
    logic: str
    partitions: tuple[Interval, ...] = ()  # the time that a time_interval table has been built for

    @property
    def seed(self) -> str | None:
        """The seed that the table was loaded from, if it is not a model's."""
        return self.model.removeprefix(SEED_PREFIX) if self.model.startswith(SEED_PREFIX) else None

    def __str__(self) -> str:
        text = f"rocky build={self.build_id} model={self.model} logic={self.logic}"
        spans = ",".join(f"{start.isoformat()}/{end.isoformat()}" for start, end in self.partitions)
        return f"{text} partitions={spans}" if spans else text

    @classmethod
    def parse(cls, comment: str | None) -> "Stamp | None":
        match = _STAMP.fullmatch(comment or "")
        if not match:
            return None
        spans = [span.split("/") for span in match[4].split(",")] if match[4] else []
        try:
            intervals = [Interval(*map(datetime.fromisoformat, span)) for span in spans]
        except (TypeError, ValueError):
            return None
        return cls(match[1], match[2], match[3], tuple(intervals))


class Column(Value):
    name: str
    type: str
    collation: str | None = None


@dataclass(frozen=True)
class Relation:
    kind: Literal["table", "view"]
    stamp: Stamp | None
    definition: str | None = None  # a view's CREATE statement
    columns: tuple[Column, ...] | None = None  # None where the catalog does not tell all


@dataclass(frozen=True)
class Macro:
    catalog: str
    schema: str
    name: str
    parameters: tuple[str, ...]
    signature: str
    query: str  # its body, as a query
    shadows_builtin: bool


@dataclass(frozen=True)
class Catalog:
    """Every object that a query could name, read once at the start of a run."""

    relations: Mapping[TableName, Relation]
    schemas: frozenset[tuple[str, str]]  # folded (catalog, schema)
    macros: Mapping[str, tuple[Macro, ...]]  # by folded name, from any schema
    types: Mapping[str, str]  # the definition of each user-defined type, by folded name
    environment: Mapping[str, str]  # the settings that results depend on


class Watermark(Value):
    """The maximum of a column, at full precision."""

    column: str
    value: str
    nanoseconds: int | None  # since 1970, if the value is a point in time


@dataclass(frozen=True)
class Scan:
    """The result of one pass over a table."""

    rows: int
    watermarks: tuple[Watermark | None, ...]  # None where the column holds only NULL
    checksums: tuple[str, ...]
    nulls: tuple[int, ...]
