"""The models, seeds and sources that an orchestrator shows. A user's translator is given these."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class DbtProperties:
    """What a dbt project says of one of its models, seeds, snapshots or sources."""

    unique_id: str
    resource_type: str
    name: str
    path: Path
    description: str
    tags: tuple[str, ...]
    meta: Mapping[str, Any]
    source_name: str | None = None
    version: str | None = None
    custom_schema: str | None = None  # as configured, without the target's schema before it
    group_emails: tuple[str, ...] = ()  # of its group's owner


@dataclass(frozen=True, kw_only=True)
class RockyColumn:
    name: str
    type: str | None  # only a contract gives one before the model is built
    description: str | None
    classification: str | None
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RockySource:
    """A table that models read and no model writes."""

    catalog: str
    schema: str
    table: str
    warehouse: str  # the adapter's type
    columns: tuple[RockyColumn, ...] = ()
    dbt: DbtProperties | None = None
    # Another table would have the same key, were the characters that a key cannot hold all made _.
    has_namesake: bool = False

    @property
    def name(self) -> str:
        return self.table


@dataclass(frozen=True, kw_only=True)
class RockySeed(RockySource):
    """A source that is loaded from a file of the project. A seed of dbt's is a `RockyModel`."""

    path: Path
    definition_key: str  # changes with the file's text and with its sidecar


@dataclass(frozen=True, kw_only=True)
class RockyModel:
    """A model. Its table is the configured one, whatever target the project writes to.

    In a dbt project it is the table in dbt's target, and `sql` is the text before dbt renders it.
    """

    name: str
    catalog: str
    schema: str
    table: str
    warehouse: str  # the adapter's type
    path: Path
    sql: str
    strategy: str
    description: str | None
    group: str | None
    tags: Mapping[str, str]
    definition_key: str
    columns: tuple[RockyColumn, ...]
    warn_after: timedelta | None
    error_after: timedelta | None
    dbt: DbtProperties | None = None
    # Only for a Rocky model in a dbt project: what its asset keeps from when it was dbt's.
    as_dbt: DbtProperties | None = None
