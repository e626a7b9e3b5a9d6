"""Reports the state of each schedule, without changing it."""

from contextlib import suppress
from datetime import UTC, datetime

from pydantic import Field

from rocky_engine.documents import Value
from rocky_engine.errors import ProjectError, RockyError
from rocky_engine.features.scheduling.claiming import attempts_of
from rocky_engine.features.scheduling.config import (
    ScheduleDefaults,
    ScheduleRules,
    rules_for,
    schedule_defaults,
)
from rocky_engine.features.scheduling.demand import AttemptOutcome, DemandReason, DemandSource
from rocky_engine.features.scheduling.locks import LockStatus, TickLock
from rocky_engine.features.scheduling.stores import SchedulerScope, read_successes
from rocky_engine.state.schedules import Claim, ClaimState, read_schedule_state

_CLAIMS_SHOWN = 20


class Throttle(Value):
    kind: DemandReason
    resume_at: datetime


class ClaimStatus(Value):
    source: str
    state: ClaimState
    submission_id: str
    attempts: int
    logical_ts: datetime | None
    demand_uid: str | None
    outcome: str | None

    @classmethod
    def of(cls, claim: Claim) -> "ClaimStatus":
        is_webhook = claim.source == DemandSource.WEBHOOK
        own = {"logical_ts": None, "demand_uid": claim.demand_key} if is_webhook else {}
        return cls.model_validate(claim.model_dump() | {"demand_uid": None} | own)


class PipelineScheduleStatus(Value):
    pipeline: str
    enabled: bool
    paused: bool
    catchup: str
    awaiting_first_anchor: bool
    consecutive_failures: int
    cron: str | None
    after: tuple[str, ...] | None
    freshness_budget_seconds: int | None
    last_evaluated_at: datetime | None
    last_fire_logical_ts: datetime | None
    last_attempt_at: datetime | None
    last_attempt_outcome: str | None
    next_fire_at: datetime | None  # a time in the past means that it is overdue
    config_error: str | None
    throttle: Throttle | None
    claims: tuple[ClaimStatus, ...] | None
    in_flight: Claim | None = Field(exclude=True)
    is_partial: bool = Field(exclude=True)  # the last attempt partly failed; no success since


class StatusCounts(Value):
    scheduled: int
    enabled: int
    throttled: int
    in_flight: int
    overdue: int
    config_errors: int


class ScheduleStatus(Value):
    now: datetime
    timezone: str
    tick_lock: LockStatus
    counts: StatusCounts
    pipelines: tuple[PipelineScheduleStatus, ...]


def schedule_status(scope: SchedulerScope) -> ScheduleStatus:
    now, defaults = datetime.now(UTC), ScheduleDefaults()
    with suppress(ProjectError):  # it is every pipeline's `config_error`
        defaults = schedule_defaults(scope.project)
    # One without a schedule can still be run by a webhook, or be paused.
    every = (_pipeline_status(scope, name, now) for name in sorted(scope.project.pipelines))
    found = [
        status
        for status in every
        if status.pipeline in scope.scheduled or status.claims or status.paused
    ]
    scheduled = [status for status in found if status.pipeline in scope.scheduled]
    return ScheduleStatus(
        now=now,
        timezone=defaults.timezone,
        tick_lock=TickLock(scope.project.root).status(),
        counts=StatusCounts(
            scheduled=len(scheduled),
            enabled=sum(status.enabled for status in scheduled),
            throttled=sum(status.throttle is not None for status in found),
            in_flight=sum(status.in_flight is not None for status in found),
            overdue=sum((status.next_fire_at or now) < now for status in found),
            config_errors=sum(status.config_error is not None for status in found),
        ),
        pipelines=tuple(found),
    )


def _pipeline_status(scope: SchedulerScope, name: str, now: datetime) -> PipelineScheduleStatus:
    rules, problem = ScheduleRules(pipeline=name), None
    try:
        rules = rules_for(scope.project, name)
    except RockyError as error:
        problem = str(error)
    store = scope.store_of(name)
    state = read_schedule_state(store, name, claims=_CLAIMS_SHOWN)
    cursor, cron, budget = state.cursor, rules.cron, rules.freshness_budget
    attempts = attempts_of(cursor, read_successes({name: store}).get(name))
    throttle, is_partial = None, attempts.last_outcome is AttemptOutcome.PARTIAL
    if (rules.after or budget) and attempts.resume_at and attempts.resume_at > now:
        kind = DemandReason.PARTIAL_BACKOFF if is_partial else DemandReason.FAILURE_BACKOFF
        throttle = Throttle(kind=kind, resume_at=attempts.resume_at)
    fires = rules.enabled and not state.is_paused
    return PipelineScheduleStatus(
        pipeline=name,
        enabled=rules.enabled,
        paused=state.is_paused,
        catchup="latest" if rules.catches_up else "skip",
        awaiting_first_anchor=cron is not None and cursor.anchor is None,
        consecutive_failures=attempts.consecutive_failures,
        cron=cron.expression if cron else None,
        after=rules.after or None,
        freshness_budget_seconds=int(budget.total_seconds()) if budget else None,
        last_evaluated_at=cursor.evaluated_at,
        last_fire_logical_ts=cursor.last_fire,
        last_attempt_at=cursor.attempt_at,
        last_attempt_outcome=cursor.outcome,
        next_fire_at=cron.first_after(cursor.anchor) if fires and cron and cursor.anchor else None,
        config_error=problem,
        throttle=throttle,
        claims=tuple(map(ClaimStatus.of, state.claims)) or None,
        in_flight=state.in_flight,
        is_partial=is_partial,
    )
