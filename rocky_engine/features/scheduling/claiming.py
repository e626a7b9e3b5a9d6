"""The life of a claim: made before a run starts, and ended by its tick or, failing that, the next.

Each function works inside one transaction of the store, and writers take turns.
"""

import socket
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rocky_engine.features.scheduling.demand import AttemptOutcome, Attempts, DemandSource
from rocky_engine.features.scheduling.locks import STALE_SECONDS, Marker
from rocky_engine.state.records import RunStatus
from rocky_engine.state.schedules import Claim, ClaimState, ScheduleCursor, ScheduleRecords
from rocky_engine.state.successes import Success

_KEPT = timedelta(days=7)
# The others stand until a run succeeds.
_ATTEMPTED_ONCE = (DemandSource.CRON, DemandSource.WEBHOOK)
_OUTCOMES = {
    RunStatus.SUCCESS: AttemptOutcome.SUCCESS,
    RunStatus.PARTIAL_FAILURE: AttemptOutcome.PARTIAL,
}


def attempts_of(cursor: ScheduleCursor, success: Success | None = None) -> Attempts:
    """A success since, by whomever, ends the wait."""
    if not cursor.outcome or not cursor.settled_at:
        return Attempts()
    if success and success.finished_at > cursor.settled_at:
        return Attempts()
    return Attempts(cursor.attempt_at, AttemptOutcome(cursor.outcome), cursor.failures)


def is_spent(records: ScheduleRecords, source: DemandSource, key: str) -> bool:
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
    """Not if another tick took its owner for dead, and ended it."""
    current = records.in_flight()
    return current is not None and current.submission_id == claim.submission_id


def conclude(records: ScheduleRecords, claim: Claim, outcome: AttemptOutcome, at: datetime) -> None:
    now, cursor = datetime.now(UTC), records.cursor()
    attempts = attempts_of(cursor).then(outcome, at)
    changes = {"attempt_at": at, "outcome": outcome, "failures": attempts.consecutive_failures}
    records.put_cursor(cursor.model_copy(update=changes | {"settled_at": now}))
    is_over = outcome is AttemptOutcome.SUCCESS or claim.source in _ATTEMPTED_ONCE
    state = ClaimState.COMPLETED if is_over else ClaimState.RELEASED
    records.put_claim(claim.model_copy(update={"state": state, "outcome": outcome}))
    records.forget_claims(before=now - _KEPT)


def give_back(records: ScheduleRecords, claim: Claim) -> bool:
    """Make a demand due again, if its dead child never began. A run's first write is its record.

    Only once, in case it is this very run that brings the scheduler down.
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
    alive = Marker(project_root, claim.submission_id).is_alive()
    return is_silent(claim) if alive is None else not alive


def recover(
    records: ScheduleRecords, project_root: Path, claim: Claim, at: datetime
) -> AttemptOutcome | None:
    """End an abandoned claim as the ledger has its run. None if it was given back instead."""
    # Silence alone does not prove that a child is not still waiting to begin.
    if Marker(project_root, claim.submission_id).is_alive() is False and give_back(records, claim):
        return None
    status = next(iter(records.run_statuses(claim.submission_id)), None)
    outcome = _OUTCOMES.get(status or RunStatus.FAILURE, AttemptOutcome.FAILURE)
    conclude(records, claim, outcome, at)
    return outcome
