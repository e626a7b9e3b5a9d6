"""Makes and ends claims. A claim is made before a run starts, so that only one tick runs it.

Its own tick ends it, or the next tick if that one died. Each function works inside one transaction
of the store, and writers take turns.
"""

import socket
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rocky_engine.features.scheduling.demand import AttemptOutcome, Attempts, DemandSource
from rocky_engine.features.scheduling.locks import STALE_SECONDS, RunLock
from rocky_engine.state.records import RunStatus
from rocky_engine.state.schedules import Claim, ClaimState, ScheduleCursor, ScheduleRecords
from rocky_engine.state.successes import Success

_CLAIM_RETENTION = timedelta(days=7)
# The other sources stay due until a run succeeds.
_ATTEMPTED_ONCE = (DemandSource.CRON, DemandSource.WEBHOOK)
_OUTCOMES = {
    RunStatus.SUCCESS: AttemptOutcome.SUCCESS,
    RunStatus.PARTIAL_FAILURE: AttemptOutcome.PARTIAL,
}


def attempts_of(cursor: ScheduleCursor, success: Success | None = None) -> Attempts:
    """Return the attempts that count towards backoff. A later success by anyone clears them."""
    if not cursor.outcome or not cursor.settled_at:
        return Attempts()
    if success and success.finished_at > cursor.settled_at:
        return Attempts()
    return Attempts(cursor.attempt_at, AttemptOutcome(cursor.outcome), cursor.failures)


def has_run(records: ScheduleRecords, source: DemandSource, key: str) -> bool:
    """Return whether this cron occurrence or webhook delivery has already had its one run."""
    earlier = records.claim(source, key) if source in _ATTEMPTED_ONCE else None
    return earlier is not None and earlier.state is ClaimState.COMPLETED


def submit(records: ScheduleRecords, source: str, key: str, logical_ts: datetime) -> Claim:
    earlier, now = records.claim(source, key), datetime.now(UTC)
    claim = Claim(
        pipeline=records.pipeline,
        source=source,
        demand_key=key,
        logical_ts=logical_ts,
        state=ClaimState.SUBMITTED,
        submission_id=str(uuid.uuid4()),
        attempts=earlier.attempts + 1 if earlier else 1,
        hostname=socket.gethostname(),
        claimed_at=now,
        heartbeat_at=now,
    )
    records.put_claim(claim)
    return claim


def is_open(records: ScheduleRecords, claim: Claim) -> bool:
    """Return whether the claim is still in flight. Another tick may have ended it as abandoned."""
    current = records.in_flight()
    return current is not None and current.submission_id == claim.submission_id


def finish(records: ScheduleRecords, claim: Claim, outcome: AttemptOutcome, at: datetime) -> None:
    """Record the claim's outcome, and delete old claims."""
    now, cursor = datetime.now(UTC), records.cursor()
    attempts = attempts_of(cursor).then(outcome, at)
    changes = {"attempt_at": at, "outcome": outcome, "failures": attempts.consecutive_failures}
    records.put_cursor(cursor.model_copy(update=changes | {"settled_at": now}))
    is_over = outcome is AttemptOutcome.SUCCESS or claim.source in _ATTEMPTED_ONCE
    state = ClaimState.COMPLETED if is_over else ClaimState.RELEASED
    records.put_claim(claim.model_copy(update={"state": state, "outcome": outcome}))
    records.forget_claims(before=now - _CLAIM_RETENTION)


def requeue(records: ScheduleRecords, claim: Claim) -> bool:
    """Make a demand due again if its child died before recording a run. Return whether it did.

    This happens only once, in case it is this very run that brings the scheduler down.
    """
    if claim.attempts > 1 or records.run_statuses(claim.submission_id):
        return False
    records.put_claim(claim.model_copy(update={"state": ClaimState.RELEASED}))
    if claim.source == DemandSource.CRON:
        anchor = claim.logical_ts - timedelta(seconds=1)
        records.put_cursor(records.cursor().model_copy(update={"anchor": anchor}))
    return True


def is_silent(claim: Claim) -> bool:
    return datetime.now(UTC) - claim.heartbeat_at > timedelta(seconds=STALE_SECONDS)


def is_abandoned(project_root: Path, claim: Claim) -> bool:
    """Return whether the claim's run is dead: by its lock if visible, else by its heartbeat."""
    alive = RunLock(project_root, claim.submission_id).is_alive()
    return is_silent(claim) if alive is None else not alive


def recover(
    records: ScheduleRecords, project_root: Path, claim: Claim, at: datetime
) -> AttemptOutcome | None:
    """End an abandoned claim with its run's outcome, and return that, or None if it is requeued."""
    # Only the lock proves that the child is dead. Without a heartbeat it may still be waiting.
    if RunLock(project_root, claim.submission_id).is_alive() is False and requeue(records, claim):
        return None
    status = next(iter(records.run_statuses(claim.submission_id)), None)
    outcome = _OUTCOMES.get(status or RunStatus.FAILURE, AttemptOutcome.FAILURE)
    finish(records, claim, outcome, at)
    return outcome
