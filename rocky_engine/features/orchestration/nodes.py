"""What an orchestrator is told about a model, a seed or a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class RockySource:
    """A table that models read and no model writes."""

    catalog: str
    schema: str
    table: str
    warehouse: str  # the adapter's type

    @property
    def name(self) -> str:
        return self.table


@dataclass(frozen=True, kw_only=True)
class RockySeed(RockySource):
    """A source that is loaded from a file of the project."""

    path: Path
    definition_key: str  # changes with the file's text and with its sidecar


@dataclass(frozen=True, kw_only=True)
class RockyColumn:
    name: str
    type: str | None  # only a contract gives one before the model is built
    description: str | None
    classification: str | None


@dataclass(frozen=True, kw_only=True)
class RockyModel:
    """A model. Its table is the configured one, whatever target the project writes to."""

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
