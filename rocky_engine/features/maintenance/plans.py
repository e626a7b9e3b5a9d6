"""What a maintenance plan holds, and how it is reported."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from rocky_engine.adapters.upkeep import WILDCARD, MaintenanceStatement
from rocky_engine.documents import Document, Value
from rocky_engine.features.plans.plan_store import StoredPlan


class DeltaState(Value):
    """One of our own Delta tables, as the plan found it."""

    folder: str
    output_hash: str


class TablePlan(Value):
    table: tuple[str, str, str] | None  # None for the wildcard
    # For reading. `apply` never executes text from a plan's file.
    statements: tuple[MaintenanceStatement, ...] = Field(min_length=2)
    delta: DeltaState | None = None
    server: str | None = None  # the adapter's address

    @property
    def label(self) -> str:
        return ".".join(self.table) if self.table else WILDCARD


class CompactPlan(StoredPlan):
    kind: Literal["compact"] = "compact"
    target_size_mb: int = Field(gt=0)
    tables: tuple[TablePlan, ...] = Field(min_length=1)


class ArchivePlan(StoredPlan):
    kind: Literal["archive"] = "archive"
    column: str
    older_than_days: int
    cutoff: datetime | None  # None where the warehouse counts from when the SQL runs
    tables: tuple[TablePlan, ...] = Field(min_length=1)


class TableStatements(Value):
    statements: tuple[MaintenanceStatement, ...]


class MaintenanceTotals(Value):
    table_count: int
    statement_count: int


class MaintenancePlanReport(Document):
    model: str | None = None
    catalog: str | None = None
    scope: Literal["catalog"] | None = None
    older_than: str | None = None
    older_than_days: int | None = None
    dry_run: bool
    target_size_mb: int | None = None
    statements: tuple[MaintenanceStatement, ...] = ()
    tables: dict[str, TableStatements] | None = None
    totals: MaintenanceTotals | None = None
    plan_id: str | None = None
    effects: tuple[str, ...] | None = None  # on each of our own tables
    warnings: tuple[str, ...] | None = None
    can_apply: bool = Field(default=False, exclude=True)
