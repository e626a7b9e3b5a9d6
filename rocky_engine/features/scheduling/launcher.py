"""Runs a claimed pipeline in a child process, retries it, and records how it ended."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from rocky_engine.errors import ProjectError, StateError
from rocky_engine.features.scheduling import claiming
from rocky_engine.features.scheduling.config import ScheduleRules
from rocky_engine.features.scheduling.demand import AttemptOutcome, DemandSource
from rocky_engine.features.scheduling.locks import RunLock, TickLock
from rocky_engine.features.scheduling.shutdown import POLL_SECONDS, Shutdown
from rocky_engine.features.scheduling.stores import SchedulerScope
from rocky_engine.features.scheduling.tick_report import Executed
from rocky_engine.loaders.project import Project
from rocky_engine.state.address import StoreAddress, secrets_for_child
from rocky_engine.state.records import Trigger
from rocky_engine.state.schedules import Claim, ScheduleRecords

_OUTCOMES_BY_EXIT_CODE = {0: AttemptOutcome.SUCCESS, 2: AttemptOutcome.PARTIAL}

_HEARTBEAT_SECONDS = 15
_KILL_AFTER_SECONDS = 60
_MINUTE = 60
# With the scheduler's own idempotency key, every run after the first would do nothing.
_NOT_INHERITED = ("ROCKY_IDEMPOTENCY_KEY", "ROCKY_SERVE_TOKEN", "ROCKY_WEBHOOK_SECRET")


@dataclass(frozen=True)
class Submission:
    claim: Claim
    run_lock: RunLock


@dataclass(frozen=True)
class Launcher:
    scope: SchedulerScope
    lock: TickLock
    shutdown: Shutdown
    clock: Callable[[], datetime]
    log: Callable[[str], None]

    def submit(
        self, records: ScheduleRecords, source: str, key: str, logical_ts: datetime
    ) -> Submission:
        """Claim a demand. Its lock is taken before the commit, so it never looks abandoned."""
        claim = claiming.submit(records, source, key, logical_ts)
        run_lock = RunLock(self.scope.project.root, claim.submission_id)
        run_lock.hold()
        return Submission(claim, run_lock)

    def run_with_retries(
        self, submission: Submission, rules: ScheduleRules, done: list[Executed]
    ) -> None:
        """Run a submission, and add its last attempt to `done`.

        The attempt is added even if the store then fails, and the next tick ends that claim.
        """
        retries = 0 if submission.claim.source == DemandSource.WEBHOOK else rules.retries
        while True:
            executed = self._run(submission, rules)
            done.append(executed)
            again = self._end(submission.claim, executed.outcome, may_retry=retries > 0)
            submission.run_lock.remove()
            if again is None:
                return
            done.pop()
            submission, retries = again, retries - 1

    def _run(self, submission: Submission, rules: ScheduleRules) -> Executed:
        claim = submission.claim
        attempt = f", attempt {claim.attempts}" if claim.attempts > 1 else ""
        self.log(f"running {claim.pipeline} ({claim.source}{attempt})")
        self.lock.beat()
        code = self._run_child(submission, rules.timeout_minutes)
        return Executed(
            pipeline=claim.pipeline,
            source=DemandSource(claim.source),
            logical_ts=claim.logical_ts,
            submission_id=claim.submission_id,
            exit_code=code,
            outcome=_OUTCOMES_BY_EXIT_CODE.get(code, AttemptOutcome.FAILURE),
            attempts=claim.attempts,
        )

    def _run_child(self, submission: Submission, timeout_minutes: int) -> int:
        """Run `rocky run`, and return its exit code. It shares this process's standard error."""
        claim, shutdown = submission.claim, self.shutdown
        name, store = claim.pipeline, self.scope.store_of(claim.pipeline)
        try:
            child = subprocess.Popen(
                command_line(self.scope.project, store, name),
                env=environment(store, claim),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # a pipe would break if this process were killed
                pass_fds=submission.run_lock.descriptors,
                start_new_session=True,  # or Ctrl-C would reach it before it has had time to end
            )
        except OSError as error:
            self.log(f"error: cannot start the run of {name}: {error.strerror}")
            return 1
        finally:
            submission.run_lock.release()

        started = beat_at = time.monotonic()
        limit, kill_at, is_draining = timeout_minutes * _MINUTE or math.inf, math.inf, False
        while child.poll() is None:
            now = time.monotonic()
            if shutdown.is_requested and not is_draining:
                is_draining = True
                wait = f"waiting up to {shutdown.drain_seconds:g} s for the run of {name}"
                self.log(f"{wait}; signal again to stop it now")
            if now >= kill_at:
                child.kill()
            elif kill_at == math.inf and (shutdown.is_overdue or now - started >= limit):
                cause = "to shut down" if shutdown.is_overdue else f"after {timeout_minutes} min"
                self.log(f"stopping the run of {name} {cause}")
                child.terminate()
                kill_at = now + _KILL_AFTER_SECONDS
            if now - beat_at >= _HEARTBEAT_SECONDS:
                self._beat(claim)
                beat_at = time.monotonic()
            time.sleep(POLL_SECONDS)
        return child.returncode

    def _end(self, claim: Claim, outcome: AttemptOutcome, *, may_retry: bool) -> Submission | None:
        """Record an attempt's outcome, and return the next attempt if there is to be one."""
        with self.scope.records(claim.pipeline) as records:
            if not claiming.is_open(records, claim):
                return None
            if outcome is AttemptOutcome.FAILURE:
                if self.shutdown.is_overdue and claiming.requeue(records, claim):
                    return None
                if may_retry and not self.shutdown.is_requested and not records.is_paused():
                    return self.submit(records, claim.source, claim.demand_key, claim.logical_ts)
            claiming.finish(records, claim, outcome, self.clock())
        return None

    def _beat(self, claim: Claim) -> None:
        self.lock.beat()
        # A missed heartbeat is no reason to stop the run.
        with suppress(StateError), self.scope.records(claim.pipeline) as records:
            if claiming.is_open(records, claim):
                records.put_claim(claim.model_copy(update={"heartbeat_at": datetime.now(UTC)}))


def command_line(project: Project, store: StoreAddress, pipeline: str) -> list[str]:
    # -P: a Python file in the working directory must not stand in for a library.
    rocky = [sys.executable, "-P", "-m", "rocky_engine.cli.main"]
    where = ["-c", str(project.root / project.file), "--state-path", str(store)]
    # A schedule is production's, whatever the default of a dbt profile is.
    target: tuple[str, ...] = ()
    with suppress(ProjectError):  # the run reports it
        target = project.pipeline(pipeline).in_production.tool_arguments
    return [*rocky, *where, "run", "--pipeline", pipeline, "--output", "json", *target]


def environment(store: StoreAddress, claim: Claim) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    variables |= {"ROCKY_RUN_TRIGGER": Trigger.SCHEDULE, "ROCKY_SUBMISSION_ID": claim.submission_id}
    if claim.source == DemandSource.WEBHOOK:
        variables |= {"ROCKY_RUN_TRIGGER": Trigger.WEBHOOK, "ROCKY_SESSION_SOURCE": "http_api"}
    return variables | secrets_for_child(store)
