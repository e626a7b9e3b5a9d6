"""What a maintenance plan holds, how its steps are run, and how both are reported."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event
from typing import Literal

from pydantic import Field

from rocky_engine.adapters.interface import Warehouse
from rocky_engine.adapters.interruption import interruptibly
from rocky_engine.adapters.upkeep import WILDCARD, MaintenanceStatement
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError
from rocky_engine.features.plans.plan_store import StoredPlan
from rocky_engine.sql.names import TableName
from rocky_engine.stopwatch import Stopwatch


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


MaintenancePlan = CompactPlan | ArchivePlan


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


class StatementOutcome(Value):
    table: str
    purpose: str
    sql: str
    success: bool
    duration_ms: int
    result: str | None = None
    error: str | None = None


class ApplyReport(Document):
    plan_id: str
    executed_at: datetime
    success: bool
    statements: tuple[StatementOutcome, ...]
    interrupted: bool | None = None

    @property
    def error(self) -> str | None:
        errors = (f"{step.table}: {step.error}" for step in self.statements if step.error)
        return next(errors, None)


@dataclass(frozen=True)
class MaintenanceStep:
    table: TableName
    statement: MaintenanceStatement
    work: Callable[[], str]  # gives the result


def run_steps(
    plan: MaintenancePlan, steps: Sequence[MaintenanceStep], warehouse: Warehouse, cancel: Event
) -> ApplyReport:
    """Run the steps until one fails, and report each."""
    started = datetime.now(UTC)
    outcomes = interruptibly(lambda: list(_outcomes(steps, cancel)), warehouse.interrupt, cancel)
    success = all(outcome.success for outcome in outcomes)
    return ApplyReport(
        command=f"{plan.kind} apply",
        plan_id=plan.id,
        executed_at=started,
        success=success,
        statements=tuple(outcomes),
        interrupted=(cancel.is_set() and not success) or None,
    )


def _outcomes(steps: Sequence[MaintenanceStep], cancel: Event) -> Iterator[StatementOutcome]:
    failed = False
    for step in steps:
        watch, result, error = Stopwatch(), None, None
        if failed or cancel.is_set():
            error = "not run, because an earlier step failed" if failed else "interrupted"
        else:
            try:
                result = step.work()
            except RockyError as problem:
                error = "interrupted" if cancel.is_set() else str(problem)
        failed = error is not None
        yield StatementOutcome(
            table=str(step.table),
            purpose=step.statement.purpose,
            sql=step.statement.sql,
            success=not failed,
            duration_ms=watch.ms,
            result=result,
            error=error,
        )
