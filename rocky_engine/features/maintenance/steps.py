"""Runs the steps of a maintenance plan until one fails, and reports each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event

from rocky_engine.adapters.interface import Warehouse
from rocky_engine.adapters.interruption import interruptibly
from rocky_engine.adapters.upkeep import MaintenanceStatement
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError
from rocky_engine.features.maintenance.plans import ArchivePlan, CompactPlan
from rocky_engine.sql.names import TableName
from rocky_engine.stopwatch import Stopwatch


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
        return next(
            (f"{outcome.table}: {outcome.error}" for outcome in self.statements if outcome.error),
            None,
        )


@dataclass(frozen=True)
class MaintenanceStep:
    table: TableName
    statement: MaintenanceStatement
    work: Callable[[], str]  # gives the result


def carry_out(
    plan: CompactPlan | ArchivePlan,
    steps: Sequence[MaintenanceStep],
    warehouse: Warehouse,
    cancel: Event,
) -> ApplyReport:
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
