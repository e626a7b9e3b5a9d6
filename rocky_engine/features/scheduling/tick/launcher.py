"""Carries a claim through its run, its retries and its end."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from rocky_engine.errors import StateError
from rocky_engine.features.scheduling.due.backoff import AttemptOutcome
from rocky_engine.features.scheduling.due.demand import DemandSource
from rocky_engine.features.scheduling.due.rules import ScheduleRules
from rocky_engine.features.scheduling.tick import claiming
from rocky_engine.features.scheduling.tick.child import run_child
from rocky_engine.features.scheduling.tick.lock import TickLock
from rocky_engine.features.scheduling.tick.marker import Marker
from rocky_engine.features.scheduling.tick.report import Executed
from rocky_engine.features.scheduling.tick.shutdown import Shutdown
from rocky_engine.features.scheduling.tick.site import SchedulerScope
from rocky_engine.state.claims import Book, Claim

_OUTCOMES = {0: AttemptOutcome.SUCCESS, 2: AttemptOutcome.PARTIAL}


@dataclass(frozen=True)
class Submission:
    claim: Claim
    marker: Marker


@dataclass(frozen=True)
class Launcher:
    site: SchedulerScope
    lock: TickLock
    shutdown: Shutdown
    clock: Callable[[], datetime]
    log: Callable[[str], None]

    def submit(self, book: Book, source: str, key: str, logical_ts: datetime) -> Submission:
        """The marker is held before the claim commits, so a live claim never looks abandoned."""
        claim = claiming.submit(book, source, key, logical_ts)
        marker = Marker(self.site.project.root, claim.submission_id)
        marker.hold()
        return Submission(claim, marker)

    def carry_out(self, submission: Submission, rules: ScheduleRules, done: list[Executed]) -> None:
        """Adds the run to `done` even if the store then fails. The next tick ends that claim."""
        retries = 0 if submission.claim.source == DemandSource.WEBHOOK else rules.retries
        while True:
            executed = self._run(submission, rules)
            done.append(executed)
            again = self._end(submission.claim, executed.outcome, may_retry=retries > 0)
            submission.marker.remove()
            if again is None:
                return
            done.pop()
            submission, retries = again, retries - 1

    def _run(self, submission: Submission, rules: ScheduleRules) -> Executed:
        claim = submission.claim
        attempt = f", attempt {claim.attempts}" if claim.attempts > 1 else ""
        self.log(f"running {claim.pipeline} ({claim.source}{attempt})")
        self.lock.beat()
        code = run_child(
            self.site.project,
            self.site.store_of(claim.pipeline),
            claim,
            submission.marker,
            timeout_minutes=rules.timeout_minutes,
            shutdown=self.shutdown,
            beat=partial(self._beat, claim),
            log=self.log,
        )
        return Executed(
            pipeline=claim.pipeline,
            source=DemandSource(claim.source),
            logical_ts=claim.logical_ts,
            submission_id=claim.submission_id,
            exit_code=code,
            outcome=_OUTCOMES.get(code, AttemptOutcome.FAILURE),
            attempts=claim.attempts,
        )

    def _end(self, claim: Claim, outcome: AttemptOutcome, *, may_retry: bool) -> Submission | None:
        """Gives the next attempt, if there is to be one."""
        with self.site.book(claim.pipeline) as book:
            if not claiming.is_open(book, claim):
                return None
            if outcome is AttemptOutcome.FAILURE:
                if self.shutdown.is_overdue and claiming.give_back(book, claim):
                    return None
                if may_retry and not self.shutdown.is_requested and not book.is_held():
                    return self.submit(book, claim.source, claim.demand_key, claim.logical_ts)
            claiming.conclude(book, claim, outcome, self.clock())
        return None

    def _beat(self, claim: Claim) -> None:
        self.lock.beat()
        # The run matters more than its heartbeat, of which many may be missed.
        with suppress(StateError), self.site.book(claim.pipeline) as book:
            if claiming.is_open(book, claim):
                book.put_claim(claim.model_copy(update={"heartbeat_at": datetime.now(UTC)}))
