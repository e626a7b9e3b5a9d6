"""Decides whether a build may be published, and explains one that may not."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from rocky_engine.adapters.interface import Session
from rocky_engine.checks.evaluation import Results, is_blocking
from rocky_engine.errors import BuildError
from rocky_engine.run.execute.checker import Checker
from rocky_engine.run.execute.lookahead import DraftLost, Lookahead
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName
from rocky_engine.state.evidence import CheckMemory
from rocky_engine.strategies.job import Built, Job


class ChecksFailed(BuildError):
    """A blocking check failed on the draft, so the build was not published."""


class Verification:
    """The checks on the drafts of one model's build."""

    def __init__(
        self, run: RunContext, checker: Checker, lookahead: Lookahead, session: Session, name: str
    ) -> None:
        self._lookahead = lookahead
        self._looks_ahead = lookahead.concerns(name)
        self._checker = checker
        self._session = session
        self._name = name
        self._strategy = run.plan.graph.models[name].spec.strategy
        self._table = run.plan.destination.tables[name]
        self._existing = run.writes[name].existing
        # A view's blocking checks may have passed already, on its parent's draft.
        passed = {result.name for result in lookahead.passed.get(name, ())}
        self._checks = [check for check in checker.of_step(name) if check.name not in passed]
        self.results: Results = ()  # of the model's own checks, on the latest draft
        self.of_views: dict[str, Results] = {}  # the checks of views that the draft would break

    def guard(self, build: Callable[[Job], Built], job: Job) -> Built:
        """Build, and use the job's `verify` only if a check can keep it from being published."""
        if not (self._looks_ahead or any(map(is_blocking, self._checks))):
            return build(replace(job, verify=None))
        while True:
            with suppress(DraftLost):
                return build(job)

    def verify(self, draft: TableName) -> None:
        """Raise `ChecksFailed` unless every blocking check passes on the draft."""
        self.results = self._checker.on_draft(self._session, self._checks, {self._name: draft})
        if self._looks_ahead and not any(result.blocks for result in self.results):
            self.of_views = self._lookahead.failures(self._session, self._name, draft)
            self.results += self.of_views.pop(self._name, ())
        failed = [result.name for result in self.results if result.blocks]
        failed += (
            f"{r.name} of the view {v}" for v, broken in self.of_views.items() for r in broken
        )
        if failed:
            raise ChecksFailed(f"the build was not published, because it fails {', '.join(failed)}")

    def explain(self, error: ChecksFailed) -> tuple[BuildError, CheckMemory | None]:
        """Return the full error, and the checks that the published table fails as well.

        Call it once the draft is gone. The published table may be older than the check, or be a
        view of changed rows.
        """
        table, hint = self._table.short, None
        if behind := ", ".join(self._lookahead.left_behind(self._name)):
            hint = (
                f"if the check needs the new rows in {behind}, select that in the same run; if "
                'Dagster builds that in another step, give the check severity = "warning"'
            )
        if self._existing is None:
            return BuildError(f"{error.message}; {table} was not created", hint=hint), None
        found = {result.name for result in self.results if result.blocks and not result.error}
        again = [check for check in self._checks if check.name in found]
        results = {check.key: self._checker.evaluate(self._session, check) for check in again}
        failing = {
            key: checked for key, checked in results.items() if checked.blocks and not checked.error
        }
        if not failing:
            return BuildError(f"{error.message}; {table} is as it was", hint=hint), None
        names = ", ".join(result.name for result in failing.values())
        message = f"{error.message}; {table} is as it was, and already fails {names}"
        memory = CheckMemory(
            build_id=self._existing.stamp.build_id if self._existing.stamp else "",
            passed=dict.fromkeys(failing, False),
            blocking={result.name: result.failing_rows for result in failing.values()},
        )
        return BuildError(message, hint=self._repair_hint()), memory

    def _repair_hint(self) -> str | None:
        """Return a hint where a build keeps the offending rows, even if the source is mended."""
        if not self._strategy.keeps_rows or not self._existing or self._existing.kind != "table":
            return None
        by_hand = (
            f"correct the offending rows in {self._table.short} with SQL, or exempt them with a "
            "`filter` on the check"
        )
        if self._strategy.partitioning:
            return (
                f"repair the source and run all their partitions with --from and --to; or {by_hand}"
            )
        return (
            f"a build keeps earlier rows, so if repairing the source is not enough, also {by_hand}"
        )
