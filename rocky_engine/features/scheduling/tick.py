"""The scheduler without Dagster: a tick evaluates each pipeline once and runs what is due."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from graphlib import TopologicalSorter

from rocky_engine.errors import RockyError, StateError
from rocky_engine.features.scheduling import claiming
from rocky_engine.features.scheduling.config import ScheduleRules, rules_for
from rocky_engine.features.scheduling.demand import (
    Demand,
    DemandReason,
    DemandSource,
    ScheduleFacts,
    evaluate,
)
from rocky_engine.features.scheduling.launcher import Launcher, Submission
from rocky_engine.features.scheduling.locks import LockState, RunLock, TickLock
from rocky_engine.features.scheduling.shutdown import Shutdown
from rocky_engine.features.scheduling.spool import SpoolEntry, SpoolError
from rocky_engine.features.scheduling.stores import SchedulerScope, read_successes, require_pipeline
from rocky_engine.features.scheduling.tick_report import (
    Blocker,
    Evaluated,
    Executed,
    Skipped,
    TickReport,
)
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.schedules import (
    Claim,
    ScheduleRecords,
    ScheduleState,
    is_busy,
    read_schedule_state,
)
from rocky_engine.state.successes import Success
from rocky_engine.stopwatch import Stopwatch

# So that a backlog of webhooks cannot hold up the other pipelines for hours.
_DELIVERIES_PER_TICK = 10
_CLOCK_SLACK = timedelta(minutes=15)


def tick(
    scope: SchedulerScope,
    shutdown: Shutdown,
    log: Callable[[str], None],
    *,
    only: str | None = None,
    now: datetime | None = None,
    dry_run: bool = False,
    declared: Container[str] | None = None,
) -> TickReport:
    """Evaluate each pipeline once, run what is due, and return the report.

    A dry run takes no lock and writes nothing. `declared` are the pipelines that the file has now,
    if the project was read some time ago.
    """
    if only is not None:
        require_pipeline(scope.project, only)
    watch, lock = Stopwatch(), TickLock(scope.project.root)
    launcher = Launcher(scope, lock, shutdown, lambda: now or datetime.now(UTC), log)
    work = _Tick(launcher, dry_run, uses_real_clock=now is None)
    with nullcontext(LockState.FREE) if dry_run else lock.taken() as found:
        if found is LockState.HELD:
            work.skip(Blocker.TICK_IN_PROGRESS, f"another tick holds {lock.file}")
        else:
            if found is LockState.WEDGED:
                log(f"warning: the tick that holds {lock.file} has gone silent; going ahead")
            work.tick_pipelines(only, scope.project.pipelines if declared is None else declared)
    return TickReport(
        now=work.now,
        dry_run=dry_run,
        duration_ms=watch.ms,
        tick_in_progress=found is LockState.HELD,
        lock_overridden=found is LockState.WEDGED,
        evaluated=tuple(work.evaluated.values()),
        executed=tuple(work.executed),
        skipped=tuple(dict.fromkeys(work.skipped)),
    )


class _Tick:
    def __init__(self, launcher: Launcher, dry_run: bool, *, uses_real_clock: bool) -> None:
        self._uses_real_clock = uses_real_clock
        self._launcher = launcher
        self._scope = launcher.scope
        self._dry_run = dry_run
        self.now = launcher.clock()
        self.evaluated: dict[str, Evaluated] = {}
        self.executed: list[Executed] = []
        self.skipped: list[Skipped] = []

    def skip(
        self,
        why: Blocker,
        message: str,
        pipeline: str | None = None,
        source: DemandSource | None = None,
    ) -> None:
        self.skipped.append(Skipped(reason=why, message=message, pipeline=pipeline, source=source))

    def tick_pipelines(self, only: str | None, declared: Container[str]) -> None:
        queues = self._queues()
        names = [only] if only else list(dict.fromkeys([*self._scope.scheduled, *queues]))
        if only and only not in (*self._scope.scheduled, *queues):
            self._launcher.log(f"warning: {only} has no schedule, and no webhook asks for it")
            return
        failed: dict[StoreAddress, StateError] = {}
        for rules in self._upstream_first(names, declared):
            store = self._scope.store_of(rules.pipeline)
            try:
                if not self._launcher.shutdown.is_requested and store not in failed:
                    self._launcher.lock.beat()
                    self._tick_pipeline(rules, queues[rules.pipeline][:_DELIVERIES_PER_TICK])
            except StateError as error:
                failed[store] = error
        for problem in failed.values():
            if is_busy(problem):
                self.skip(Blocker.STATE_BUSY, problem.message)
            elif self.evaluated:
                self.skip(Blocker.STATE_UNUSABLE, str(problem))
            else:
                raise problem

    def _queues(self) -> defaultdict[str, list[SpoolEntry]]:
        """Return each pipeline's waiting webhook deliveries, oldest first."""
        queues, spool = defaultdict[str, list[SpoolEntry]](list), self._scope.spool
        try:
            listing = spool.read()
            for bad in [] if self._dry_run else spool.tidy(listing):
                self._launcher.log(f"warning: set aside the spool's {bad.file}: {bad.detail}")
        except SpoolError as error:
            self.skip(Blocker.SPOOL_UNREADABLE, str(error), source=DemandSource.WEBHOOK)
            return queues
        for bad in listing.bad:
            if bad.reason == "unreadable":
                message = f"cannot read {spool.folder / bad.file}: {bad.detail}"
                self.skip(Blocker.SPOOL_UNREADABLE, message, source=DemandSource.WEBHOOK)
        for entry in listing.entries:
            queues[entry.delivery.pipeline].append(entry)
        return queues

    def _upstream_first(
        self, names: list[str], declared: Container[str]
    ) -> Iterator[ScheduleRules]:
        """Return the rules of the valid pipelines, each after those that it waits for."""
        valid = {}
        for name in names:
            try:
                rules = rules_for(self._scope.project, name)
                if name not in declared:
                    raise RockyError(f"the pipeline {name} is no longer declared")
                valid[name] = rules
            except RockyError as error:
                self.skip(Blocker.CONFIG_ERROR, str(error), name)
        order = TopologicalSorter({name: rules.after for name, rules in valid.items()})
        return (valid[name] for name in order.static_order() if name in valid)

    def _tick_pipeline(self, rules: ScheduleRules, queue: list[SpoolEntry]) -> None:
        """Run the pipeline at most once for its schedule, and then once for each delivery."""
        name = rules.pipeline
        if self._dry_run:
            state = read_schedule_state(self._scope.store_of(name), name)
            demand = self._evaluate(rules, state, self._successes(rules), queue)
            claim = state.in_flight
            if demand.due and claim and not claiming.is_abandoned(self._scope.project.root, claim):
                self._skip_for(name, demand.due.source, claim)
            return
        self._recover(name)
        for entry in self._drop_finished(name, queue):
            message = f"{entry.delivery.demand_uid} has had its run"
            self.skip(Blocker.DEDUP, message, name, DemandSource.WEBHOOK)
        while submission := self._claim(rules, queue):
            self._launcher.run_with_retries(submission, rules, self.executed)
            self._drop_finished(name, queue, oldest_only=True)
            if not queue or self._launcher.shutdown.is_requested:
                return
            rules = replace(rules, cron=None, after=(), freshness_budget=None)

    def _recover(self, name: str) -> None:
        """End the claim that a dead tick left, if there is one."""
        root = self._scope.project.root
        with self._scope.records(name) as records:
            claim = records.in_flight()
            if claim is None or not claiming.is_abandoned(root, claim):
                return
            outcome = claiming.recover(records, root, claim, self.now)
        RunLock(root, claim.submission_id).remove()
        fate = f"counts as a {outcome}" if outcome else "never began, and is due again"
        self._launcher.log(f"warning: a tick left the {claim.source} run of {name}, which {fate}")

    def _drop_finished(
        self, name: str, queue: list[SpoolEntry], *, oldest_only: bool = False
    ) -> list[SpoolEntry]:
        """Remove the deliveries that have had their run from the spool, and return them.

        The store records the run before the file goes, so a kill in between repeats nothing.
        """
        if not queue:
            return []
        with self._scope.records(name) as records:
            finished = [
                entry
                for entry in (queue[:1] if oldest_only else queue)
                if claiming.has_run(records, DemandSource.WEBHOOK, entry.delivery.demand_uid)
            ]
        for entry in finished:
            queue.remove(entry)
            try:
                self._scope.spool.settle(entry)
            except SpoolError as error:
                self.skip(Blocker.SPOOL_UNREADABLE, str(error), source=DemandSource.WEBHOOK)
        return finished

    def _claim(self, rules: ScheduleRules, queue: list[SpoolEntry]) -> Submission | None:
        """Evaluate the pipeline, and return the claimed run if one is due and none is in flight."""
        name = rules.pipeline
        # Another machine's run may end while the successes are read, and make them out of date.
        with self._scope.records(name) as records:
            settled_at = records.cursor().settled_at
        successes = self._successes(rules)
        with self._scope.records(name) as records:
            self._pull_anchor_back(records)
            state = records.state()
            demand = self._evaluate(rules, state, successes, queue)
            cursor = state.cursor.model_copy(update={"evaluated_at": self.now})
            if demand.due and (state.in_flight or cursor.settled_at != settled_at):
                records.put_cursor(cursor)  # with the old anchor, so the occurrence waits
                self._skip_for(name, demand.due.source, state.in_flight)
                return None
            # The count of failures, too, starts afresh after a success by someone else.
            attempts = claiming.attempts_of(cursor, (successes or {}).get(name))
            changes = {"anchor": demand.anchor, "failures": attempts.consecutive_failures}
            records.put_cursor(cursor.model_copy(update=changes))
            return self._submit(records, demand, queue)

    def _pull_anchor_back(self, records: ScheduleRecords) -> None:
        """Reset an anchor that `--now` or a wrong clock left in the future: it stops the cron."""
        cursor = records.cursor()
        if self._uses_real_clock and cursor.anchor and cursor.anchor > self.now + _CLOCK_SLACK:
            self._launcher.log(
                f"warning: the cron of {records.pipeline} was last evaluated as of "
                f"{cursor.anchor:%Y-%m-%d %H:%M} UTC, which is to come; it starts again from now"
            )
            records.put_cursor(cursor.model_copy(update={"anchor": self.now}))

    def _submit(
        self, records: ScheduleRecords, demand: Demand, queue: list[SpoolEntry]
    ) -> Submission | None:
        due = demand.due
        if due is None or due.logical_ts is None:
            return None
        is_webhook = due.source is DemandSource.WEBHOOK
        key = queue[0].delivery.demand_uid if is_webhook else due.logical_ts.isoformat()
        if claiming.has_run(records, due.source, key):
            self.skip(Blocker.DEDUP, f"{key} has had its run", records.pipeline, due.source)
            return None
        if due.source is DemandSource.CRON:
            records.put_cursor(records.cursor().model_copy(update={"last_fire": due.logical_ts}))
        return self._launcher.submit(records, due.source, key, due.logical_ts)

    def _successes(self, rules: ScheduleRules) -> dict[str, Success] | None:
        try:
            names = (rules.pipeline, *rules.after)
            return read_successes({name: self._scope.store_of(name) for name in names})
        except StateError as error:
            if is_busy(error):
                raise
            self._launcher.log(f"warning: {error}")
            return None

    def _evaluate(
        self,
        rules: ScheduleRules,
        state: ScheduleState,
        successes: dict[str, Success] | None,
        queue: list[SpoolEntry],
    ) -> Demand:
        name = rules.pipeline
        facts = ScheduleFacts(
            paused=state.is_paused,
            anchor=state.cursor.anchor,
            attempts=claiming.attempts_of(state.cursor, (successes or {}).get(name)),
            successes=successes,
            webhook=queue[0].delivery.received_at if queue else None,
        )
        demand = evaluate(rules, facts, self.now)
        self.evaluated.setdefault(name, Evaluated.of(name, demand))
        self.skipped += (
            Skipped(
                reason=finding.reason,
                message=finding.message,
                pipeline=name,
                source=None
                if finding.reason in (DemandReason.PAUSED, DemandReason.DISABLED)
                else finding.source,
                resume_at=finding.resume_at,
                missed=finding.missed,
            )
            for finding in demand.findings
            if finding.reason not in (DemandReason.DUE, DemandReason.SUPERSEDED)
        )
        return demand

    def _skip_for(self, name: str, source: DemandSource, in_flight: Claim | None) -> None:
        if in_flight is None:
            self.skip(Blocker.DEDUP, "another tick has just run it", name, source)
        else:
            message = f"its {in_flight.source} run on {in_flight.hostname} has not ended"
            self.skip(Blocker.IN_FLIGHT, message, name, source)


def keep_ticking(
    scope: SchedulerScope, interval_seconds: float, shutdown: Shutdown, log: Callable[[str], None]
) -> None:
    """Tick until `shutdown` is requested. A reason to skip is logged only when it first appears."""
    known: list[str] = []
    while not shutdown.is_requested:
        try:
            notes = _one_tick(scope, shutdown, log)
        except RockyError as error:
            notes = [f"error: nothing runs until this is corrected: {error}"]
        for note in notes:
            if note not in known:
                log(note)
        known = notes
        shutdown.sleep(interval_seconds)


def _one_tick(scope: SchedulerScope, shutdown: Shutdown, log: Callable[[str], None]) -> list[str]:
    """Tick once, and return the lines that say what held runs back."""
    # A run reads the file as it is now. One that is bound to fail must not use up its demand.
    current = scope.reread()
    report = tick(scope, shutdown, log, declared=current.pipelines)
    for run in report.executed:
        log(f"{run.pipeline} ended: {run.outcome} (exit code {run.exit_code})")
    notes = [
        f"{skip.pipeline or 'tick'}: {skip.reason}: {skip.message}"
        for skip in report.skipped
        if skip.reason is not DemandReason.NOT_DUE
    ]
    if current.config_hash != scope.project.config_hash:
        notes.append(f"warning: {current.file} has changed; the schedules stay until a restart")
    return notes
