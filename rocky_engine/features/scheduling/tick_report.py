"""What a tick did."""

from datetime import datetime
from enum import StrEnum

from pydantic import computed_field

from rocky_engine.documents import Document, Value
from rocky_engine.features.scheduling.demand import (
    AttemptOutcome,
    Demand,
    DemandFinding,
    DemandReason,
    DemandSource,
)


class Blocker(StrEnum):
    """What keeps a run from starting, whatever the demand."""

    IN_FLIGHT = "in_flight"
    DEDUP = "dedup"
    CONFIG_ERROR = "config_error"
    TICK_IN_PROGRESS = "tick_in_progress"
    STATE_BUSY = "state_busy"
    STATE_UNUSABLE = "state_unusable"
    SPOOL_UNREADABLE = "spool_unreadable"


class Evaluated(Value):
    pipeline: str
    due: bool
    due_source: DemandSource | None
    logical_ts: datetime | None
    sources: tuple[DemandFinding, ...]

    @classmethod
    def of(cls, pipeline: str, demand: Demand) -> "Evaluated":
        due = demand.due
        return cls(
            pipeline=pipeline,
            due=due is not None,
            due_source=due.source if due else None,
            logical_ts=due.logical_ts if due else None,
            sources=demand.findings,
        )


class Executed(Value):
    pipeline: str
    source: DemandSource
    logical_ts: datetime
    submission_id: str
    exit_code: int
    outcome: AttemptOutcome
    attempts: int


class Skipped(Value):
    reason: DemandReason | Blocker
    message: str
    pipeline: str | None = None
    source: DemandSource | None = None
    resume_at: datetime | None = None
    missed: int | None = None


class TickCounts(Value):
    evaluated: int
    due: int
    executed: int
    succeeded: int
    partial: int
    failed: int
    skipped: int


class TickReport(Document):
    command: str = "tick"
    now: datetime
    dry_run: bool
    duration_ms: int
    tick_in_progress: bool
    lock_overridden: bool
    evaluated: tuple[Evaluated, ...]
    executed: tuple[Executed, ...]
    skipped: tuple[Skipped, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> TickCounts:
        outcomes = [run.outcome for run in self.executed]
        return TickCounts(
            evaluated=len(self.evaluated),
            due=sum(pipeline.due for pipeline in self.evaluated),
            executed=len(outcomes),
            succeeded=outcomes.count(AttemptOutcome.SUCCESS),
            partial=outcomes.count(AttemptOutcome.PARTIAL),
            failed=outcomes.count(AttemptOutcome.FAILURE),
            skipped=len(self.skipped),
        )
