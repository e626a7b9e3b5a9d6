"""Decides which checks a run evaluates, and when. A recorded pass may stand in for one."""

from collections.abc import Collection, Mapping
from functools import cached_property

from rocky_engine.adapters.interface import Session
from rocky_engine.checks.evaluation import Evaluator, Results, is_blocking, result_of
from rocky_engine.checks.freshness import check_freshness
from rocky_engine.errors import WarehouseError
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import Check
from rocky_engine.run.plan.context import RunContext
from rocky_engine.severity import CheckSeverity
from rocky_engine.sql.names import TableName
from rocky_engine.state.evidence import CheckMemory
from rocky_engine.state.records import CheckResult


class Checker(Evaluator):
    def __init__(self, run: RunContext) -> None:
        plan = run.plan
        super().__init__(
            plan.graph, run.catalog, plan.locate, run.privacy, plan.options.show_offending_rows
        )
        self._run = run
        self._plan = plan
        self._models = plan.graph.models

    def of_step(self, name: str) -> list[Check]:
        """Return the checks of a model that can be evaluated in its own step."""
        late = self._run.late_checks(name)
        return [check for check in self._models[name].checks if check not in late]

    def freshness(
        self, session: Session, name: str, measured: int | None = None
    ) -> CheckResult | None:
        table = self._plan.destination.tables[name]
        return check_freshness(self._graph, session, name, table, self._run.hides, measured)

    def after_step(
        self, session: Session, name: str, build_id: str, skipped: bool, evaluated: Results = ()
    ) -> tuple[Results, CheckMemory | None]:
        """Return the results for a model that was just built or skipped, and what to store.

        Results in `evaluated` are reused. After a skip, so is a recorded pass of a check that reads
        only this table. A skip never turns a check green.
        """
        checks, done = self.of_step(name), {result.name: result for result in evaluated}
        known = self._remembered(self._plan.destination.tables[name], build_id) if skipped else {}
        results = tuple(
            result_of(check, failing_rows=0, reused=True)
            if known.get(check.key) and self._is_self_contained(name, check)
            else done.get(check.name) or self.evaluate(session, check)
            for check in checks
        )
        passed = {check.key: result.passed for check, result in zip(checks, results, strict=True)}
        memory = CheckMemory(
            build_id=build_id,
            passed=passed,
            blocking={r.name: r.failing_rows for r in results if r.blocks},
        )
        return results, memory if checks else None

    def late(self, session: Session, finished: Collection[str]) -> dict[str, Results]:
        """Evaluate the checks that read a later model, now that its real table is built."""
        checks = {name: self._run.late_checks(name) for name in finished}
        for name in self._own_upstreams:
            # It was checked before the run, against tables that the run has replaced since.
            own = self._models[name].checks
            checks[name] = [c for c in own if any(read in finished for read in c.relations)]
        return {
            name: tuple(self.evaluate(session, check) for check in late)
            for name, late in checks.items()
            if late
        }

    def failing_upstreams(self, session: Session) -> dict[str, Results]:
        """Return the results of the unselected upstreams that fail a blocking check.

        A check is evaluated again unless a recorded pass still holds. So a failure outlasts the run
        that found it, and a lost store as well.
        """
        found = {name: self._recheck(session, name) for name in self._own_upstreams}
        for inputs in self._run.inputs.values():
            found |= dict(filter(None, map(self._foreign_failure, (*inputs.tables, *inputs.views))))
        return {name: results for name, results in found.items() if any(r.blocks for r in results)}

    @cached_property
    def upstreams(self) -> dict[str, list[str]]:
        """For each selected model, the unselected ones that it reads and that may hold it back."""
        selected = set(self._plan.selected)

        def guard(table: TableName) -> str | None:
            name = self._run.owners.get(table, "")
            if name in self._models:
                return name if name not in selected and self._models[name].checks else None
            failure = self._foreign_failure(table)
            return failure[0] if failure else None

        return {
            name: [*filter(None, map(guard, (*inputs.tables, *inputs.views)))]
            for name, inputs in self._run.inputs.items()
        }

    @cached_property
    def _own_upstreams(self) -> list[str]:
        every = (name for above in self.upstreams.values() for name in above)
        return [name for name in dict.fromkeys(every) if name in self._models]

    def _recheck(self, session: Session, name: str) -> Results:
        table = self._plan.locate(name)
        relation = self._run.catalog.relations.get(table) if table else None
        if table is None or relation is None:
            return ()
        build_id = relation.stamp.build_id if relation.stamp else ""
        known = self._remembered(table, build_id)
        deferred, late = self._plan.deferral.tables.get(name), self._run.late_checks(name)
        # Production checks a deferred table, unless none of its successful runs left this build.
        is_productions = deferred and (
            not deferred.recorded or deferred.recorded.execution.build_id == build_id
        )
        intact = bool(known) and relation.kind == "table" and self._is_intact(session, table)

        def has_passed(check: Check) -> bool:
            if is_productions:
                return known.get(check.key, True)
            return intact and known.get(check.key, False) and self._is_self_contained(name, check)

        return tuple(
            self.evaluate(session, check)
            for check in self._models[name].checks
            if is_blocking(check) and check not in late and not has_passed(check)
        )

    def _is_intact(self, session: Session, table: TableName) -> bool:
        """Return whether a table still holds what its last build left."""
        baseline = self._run.history(table).baseline
        try:
            if baseline and baseline.version:
                return session.version(table) == baseline.version
            if baseline and self._plan.policy.evidence is Evidence.CONTENT:
                fingerprint = self._run.observer.content_version
                return baseline.has_fingerprint and (
                    fingerprint(session, table, baseline) == baseline.data_version
                )
            return baseline is not None and session.scan(table).rows == baseline.rows
        except WarehouseError:
            return False

    def _foreign_failure(self, table: TableName) -> tuple[str, Results] | None:
        """Return the recorded failures of another pipeline's table, whose checks we cannot run."""
        memory, relation = (
            self._run.history(table).checks,
            self._run.catalog.relations.get(table),
        )
        stamp = relation.stamp if relation and table not in self._run.owners else None
        if not (memory and memory.blocking and stamp and stamp.build_id == memory.build_id):
            return None
        if table not in self._plan.graph.neighbours:
            return None
        return table.short, tuple(
            CheckResult(
                name=name,
                kind="recorded",
                severity=CheckSeverity.ERROR,
                passed=False,
                failing_rows=rows,
                reused=True,
            )
            for name, rows in memory.blocking.items()
        )

    def _remembered(self, table: TableName, build_id: str) -> Mapping[str, bool]:
        memory = self._run.history(table).checks
        return memory.passed if memory and memory.build_id == build_id else {}
