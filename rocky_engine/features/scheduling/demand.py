"""Decides whether a pipeline is due. Dagster and `rocky tick` call the same pure function."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial
from itertools import islice, takewhile
from typing import Annotated

from pydantic import Field

from rocky_engine.features.scheduling.config import ScheduleRules
from rocky_engine.features.scheduling.cron import Cron
from rocky_engine.state.successes import Success

_FIRST_WAIT = timedelta(minutes=5)
_LONGEST_WAIT = timedelta(hours=6)
_PARTIAL_WAIT = timedelta(minutes=60)

MAX_MISSED = 1000


class AttemptOutcome(StrEnum):
    SUCCESS = "success"
    PARTIAL = "partial"
    FAILURE = "failure"


@dataclass(frozen=True)
class Attempts:
    """What a scheduler remembers of its attempts.

    The ledger cannot tell: a run that is refused before it starts leaves no record there.
    """

    last_at: datetime | None = None
    last_outcome: AttemptOutcome | None = None
    consecutive_failures: int = 0

    def then(self, outcome: AttemptOutcome, at: datetime) -> "Attempts":
        failures = self.consecutive_failures + (outcome is AttemptOutcome.FAILURE)
        return Attempts(at, outcome, 0 if outcome is AttemptOutcome.SUCCESS else failures)

    @property
    def resume_at(self) -> datetime | None:
        """Return when the backoff after the last attempt ends, or None if there is none."""
        if self.last_at is None or self.last_outcome is AttemptOutcome.SUCCESS:
            return None
        if self.last_outcome is AttemptOutcome.PARTIAL:
            return self.last_at + _PARTIAL_WAIT
        doublings = min(self.consecutive_failures - 1, 16)
        return self.last_at + min(_FIRST_WAIT * (1 << max(doublings, 0)), _LONGEST_WAIT)


class DemandSource(StrEnum):
    """What can make a pipeline due, in order of priority."""

    CRON = "cron"
    AFTER = "after"
    FRESHNESS = "freshness"
    WEBHOOK = "webhook"


class DemandReason(StrEnum):
    DUE = "due"
    SUPERSEDED = "superseded"
    NOT_DUE = "not_due"
    DISABLED = "disabled"
    PAUSED = "paused"
    CATCHUP_SKIPPED = "catchup_skipped"
    FAILURE_BACKOFF = "failure_backoff"
    PARTIAL_BACKOFF = "partial_backoff"
    HISTORY_UNAVAILABLE = "history_unavailable"


@dataclass(frozen=True, kw_only=True)
class ScheduleFacts:
    paused: bool = False
    anchor: datetime | None = None  # cron's occurrences up to here are dealt with
    attempts: Attempts = field(default_factory=Attempts)
    # The newest success of each pipeline that has one. None if the history could not be read.
    successes: Mapping[str, Success] | None
    webhook: datetime | None = None  # when the oldest delivery that waits was received


@dataclass(frozen=True)
class DemandFinding:
    """Whether one source makes the pipeline due, and why."""

    source: DemandSource
    reason: DemandReason
    message: str
    # The moment that a due run is for. A tick's report shows it once, beside the pipeline.
    logical_ts: Annotated[datetime | None, Field(exclude=True)] = None
    resume_at: datetime | None = None
    missed: int | None = None


@dataclass(frozen=True)
class Demand:
    findings: tuple[DemandFinding, ...]  # one for each source that the pipeline has
    anchor: datetime | None  # to keep for the next evaluation, even if the run then fails

    @property
    def due(self) -> DemandFinding | None:
        return next(
            (finding for finding in self.findings if finding.reason is DemandReason.DUE), None
        )


def evaluate(rules: ScheduleRules, facts: ScheduleFacts, now: datetime) -> Demand:
    """Return a finding for each source. Of cron, `after` and freshness, only the first is due.

    A webhook comes after them and is never superseded, because each delivery is owed a run.
    """
    if not rules.enabled:
        return _suppressed(
            rules, facts, DemandReason.DISABLED, "the schedule has `enabled = false`"
        )
    if facts.paused:
        return _suppressed(rules, facts, DemandReason.PAUSED, "the schedule is paused")

    findings, anchor = [], facts.anchor
    if rules.cron:
        finding, anchor = _cron(rules.cron, rules.catches_up, facts.anchor, now)
        findings.append(finding)
    if rules.after:
        findings.append(_with_backoff(_after(rules, facts), facts.attempts, now))
    if rules.freshness_budget:
        finding = _freshness(rules.pipeline, rules.freshness_budget, facts, now)
        findings.append(_with_backoff(finding, facts.attempts, now))

    outranked = [finding for finding in findings if finding.reason is DemandReason.DUE][1:]
    ranked = [replace(f, reason=DemandReason.SUPERSEDED) if f in outranked else f for f in findings]
    if facts.webhook:
        message = f"a delivery has waited since {_at(facts.webhook)}"
        ranked.append(DemandFinding(DemandSource.WEBHOOK, DemandReason.DUE, message, facts.webhook))
    return Demand(tuple(ranked), anchor)


def _suppressed(
    rules: ScheduleRules, facts: ScheduleFacts, reason: DemandReason, message: str
) -> Demand:
    """Return the demand of a paused or disabled schedule.

    The anchor does not move, so `catchup` later decides about the occurrences that were missed.
    """
    sources = (rules.cron, rules.after, rules.freshness_budget, facts.webhook)
    configured = zip(DemandSource, sources, strict=True)
    findings = (DemandFinding(source, reason, message) for source, rule in configured if rule)
    return Demand(tuple(findings), facts.anchor)


def _cron(
    cron: Cron, catches_up: bool, anchor: datetime | None, now: datetime
) -> tuple[DemandFinding, datetime]:
    """Return the cron's finding, and the anchor for the next evaluation."""
    finding = partial(DemandFinding, DemandSource.CRON)
    if anchor is None:
        return finding(DemandReason.NOT_DUE, "occurrences count from now on"), now
    passed = list(islice(takewhile(lambda at: at > anchor, cron.back_from(now)), MAX_MISSED))
    if not passed:
        return finding(DemandReason.NOT_DUE, f"no occurrence since {_at(anchor)}"), anchor
    newest = passed[0]
    if len(passed) > 1 and not catches_up:
        message = f'{len(passed)} occurrences were missed, and the schedule has `catchup = "skip"`'
        return finding(DemandReason.CATCHUP_SKIPPED, message, missed=len(passed)), newest
    return finding(DemandReason.DUE, f"it was due at {_at(newest)}", newest), newest


def _after(rules: ScheduleRules, facts: ScheduleFacts) -> DemandFinding:
    if facts.successes is None:
        return _unavailable(DemandSource.AFTER)
    own = facts.successes.get(rules.pipeline)
    # Compare with its start: a run that was already going may not have seen the upstream's tables.
    newer = {
        name: success.finished_at
        for name in rules.after
        if (success := facts.successes.get(name))
        and (own is None or success.finished_at > own.started_at)
    }
    if waiting := [name for name in rules.after if name not in newer]:
        message = f"waiting for a new success of {', '.join(waiting)}"
        return DemandFinding(DemandSource.AFTER, DemandReason.NOT_DUE, message)
    return DemandFinding(
        DemandSource.AFTER, DemandReason.DUE, f"{', '.join(newer)} succeeded", max(newer.values())
    )


def _freshness(
    pipeline: str, budget: timedelta, facts: ScheduleFacts, now: datetime
) -> DemandFinding:
    if facts.successes is None:
        return _unavailable(DemandSource.FRESHNESS)
    own = facts.successes.get(pipeline)
    if own is None:
        return DemandFinding(DemandSource.FRESHNESS, DemandReason.DUE, "it has no success yet", now)
    expiry = own.finished_at + budget
    if now > expiry:
        return DemandFinding(
            DemandSource.FRESHNESS, DemandReason.DUE, f"stale since {_at(expiry)}", expiry
        )
    return DemandFinding(DemandSource.FRESHNESS, DemandReason.NOT_DUE, f"fresh until {_at(expiry)}")


def _with_backoff(finding: DemandFinding, attempts: Attempts, now: datetime) -> DemandFinding:
    """Return the finding, or a wait in its place if it is due too soon after a failed attempt."""
    resume_at = attempts.resume_at
    if finding.reason is not DemandReason.DUE or resume_at is None or now >= resume_at:
        return finding
    if attempts.last_outcome is AttemptOutcome.PARTIAL:
        reason, cause = (
            DemandReason.PARTIAL_BACKOFF,
            "the last attempt built only part of the pipeline",
        )
    else:
        reason = DemandReason.FAILURE_BACKOFF
        cause = f"the last attempt failed ({attempts.consecutive_failures} in a row)"
    message = f"{cause}; the next waits until {_at(resume_at)}"
    return DemandFinding(finding.source, reason, message, resume_at=resume_at)


def _unavailable(source: DemandSource) -> DemandFinding:
    return DemandFinding(source, DemandReason.HISTORY_UNAVAILABLE, "the run history cannot be read")


def _at(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
