"""Says what is due when an orchestrator, and not `rocky tick`, keeps the clock and the runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from rocky_engine.features.scheduling.config import ScheduleRules
from rocky_engine.features.scheduling.demand import (
    AttemptOutcome,
    Attempts,
    Demand,
    ScheduleFacts,
    evaluate,
)
from rocky_engine.features.scheduling.stores import is_paused, made_progress, read_successes
from rocky_engine.state.address import StoreAddress

_ON_TIME = timedelta(minutes=5)


@dataclass(frozen=True)
class HostedRun:
    """A scheduled run that has ended. The orchestrator also knows those that Rocky refused."""

    run_id: str
    started_at: datetime
    ended_at: datetime
    succeeded: bool


@dataclass(frozen=True)
class HostedSchedule:
    rules: ScheduleRules
    store_of: Callable[[str], StoreAddress]

    def cron_demand(self, tick: datetime, last_fired: Callable[[], datetime | None]) -> Demand:
        """Return whether `cron` is due at a tick of its portable expression.

        After an outage only the newest tick is evaluated. For such a late one, the last that
        started a run tells how many were missed.
        """
        cron, anchor = self.rules.cron, tick  # nothing is due on a day that only `portable` has
        if cron and (cron.portable == cron.expression or cron.is_on_day_of(tick)):
            anchor = next(cron.back_from(tick)) - timedelta(seconds=1)
        if datetime.now(UTC) - tick > _ON_TIME:
            anchor = min(anchor, last_fired() or anchor)
        rules = replace(self.rules, after=(), freshness_budget=None)
        return evaluate(
            rules, ScheduleFacts(paused=self._is_paused, anchor=anchor, successes={}), tick
        )

    def standing_demand(self, runs: Iterable[HostedRun], now: datetime) -> Demand:
        """Return whether `after` or `freshness` is due, given the scheduled runs, oldest first."""
        name = self.rules.pipeline
        successes = read_successes({n: self.store_of(n) for n in (name, *self.rules.after)})
        attempts = Attempts()
        for run in runs:
            if name in successes and run.started_at < successes[name].finished_at:
                continue
            # One that went well and is no success lacked a model, as when one was added since the
            # definitions loaded. Without a wait it would be requested on every tick.
            partial = run.succeeded or made_progress(self.store_of(name), run.run_id)
            outcome = AttemptOutcome.PARTIAL if partial else AttemptOutcome.FAILURE
            attempts = attempts.then(outcome, run.ended_at)
        facts = ScheduleFacts(paused=self._is_paused, attempts=attempts, successes=successes)
        return evaluate(replace(self.rules, cron=None), facts, now)

    def webhook_demand(self, received_at: datetime) -> Demand:
        """Return whether a delivery that has waited since `received_at` may run."""
        rules = replace(self.rules, cron=None, after=(), freshness_budget=None)
        facts = ScheduleFacts(paused=self._is_paused, successes={}, webhook=received_at)
        return evaluate(rules, facts, datetime.now(UTC))

    @property
    def _is_paused(self) -> bool:
        return is_paused(self.store_of(self.rules.pipeline), self.rules.pipeline)
