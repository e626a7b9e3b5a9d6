"""Evaluates checks on the tables of a run."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from rocky_engine.compile.graph import Check
from rocky_engine.errors import RockyError, WarehouseError
from rocky_engine.project.tests import CheckSeverity
from rocky_engine.run.survey import Survey
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import Hazard
from rocky_engine.sql.rewrite import redirect, subquery
from rocky_engine.state.evidence import CheckMemory
from rocky_engine.state.records import CheckResult
from rocky_engine.warehouse.interface import Session

_SAMPLE_ROWS = 5
_SAMPLE_CHARACTERS = 300

Results = tuple[CheckResult, ...]


class Checker:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._plan = survey.plan
        self._models = survey.plan.graph.models

    def after_step(
        self, session: Session, name: str, build_id: str, skipped: bool
    ) -> tuple[Results, CheckMemory | None]:
        """Check a model that was just built or skipped. A skip never turns a check green."""
        checks = [c for c in self._models[name].checks if c not in self._survey.late_checks(name)]
        known = self._remembered(self._plan.destination.tables[name], build_id) if skipped else {}
        results = tuple(
            _result(check, failing_rows=0, reused=True)
            if known.get(check.key) and self._is_self_contained(name, check)
            else self.evaluate(session, check)
            for check in checks
        )
        passed = {check.key: result.passed for check, result in zip(checks, results, strict=True)}
        return results, CheckMemory(build_id=build_id, passed=passed) if checks else None

    def late(self, session: Session, finished: Iterable[str]) -> dict[str, Results]:
        """The checks that had to wait for the end of the run. They hold nothing back."""
        return {
            name: tuple(self.evaluate(session, check) for check in checks)
            for name in finished
            if (checks := self._survey.late_checks(name))
        }

    def failing_upstreams(self, session: Session) -> dict[str, Results]:
        """The unselected models that this run reads, whose checks fail.

        A check that has no pass on record for the table as it is now is evaluated again. So a
        failure outlasts the run that found it, and a lost store as well.
        """
        failing = {}
        for name in dict.fromkeys(u for each in self.upstreams.values() for u in each):
            table = self._plan.locate(name)
            relation = self._survey.catalog.relations.get(table) if table else None
            if table is None or relation is None:
                continue
            known = self._remembered(table, relation.stamp.build_id) if relation.stamp else {}
            # What production has not found fault with is production's to check.
            presumed = name in self._plan.deferral.tables
            results = tuple(
                self.evaluate(session, check)
                for check in self._models[name].checks
                if check.severity is CheckSeverity.ERROR
                and not known.get(check.key, presumed)
                and check not in self._survey.late_checks(name)
            )
            if any(result.blocks for result in results):
                failing[name] = results
        return failing

    @cached_property
    def upstreams(self) -> dict[str, list[str]]:
        """For each selected model, the unselected ones with checks that it reads, views aside."""
        survey, selected, found = self._survey, set(self._plan.selected), {}
        for name, inputs in survey.inputs.items():
            read = (survey.owners.get(table, "") for table in (*inputs.tables, *inputs.views))
            unselected = (each for each in read if each in self._models and each not in selected)
            found[name] = [each for each in unselected if self._models[each].checks]
        return found

    def sql(self, check: Check) -> str:
        names = []
        for referent in check.referents:
            table = self._plan.locate(referent) if isinstance(referent, str) else referent
            if table is None:
                raise RockyError(f"production has no table for {referent}")
            names.append(table.parts if isinstance(referent, str) else None)
        return redirect(check.query, names, self._plan.graph.pipeline.project.root)

    def evaluate(self, session: Session, check: Check) -> CheckResult:
        """A check that cannot be evaluated has not passed."""
        try:
            offenders = f"{subquery(self.sql(check))} AS __rocky_row"
            [(count,)] = session.execute(f"SELECT count(*) FROM {offenders}")
        except RockyError as error:
            return _result(check, error=error.message)
        try:
            shown = f"left(CAST(__rocky_row AS VARCHAR), {_SAMPLE_CHARACTERS})"
            query = f"SELECT {shown} FROM {offenders} LIMIT {_SAMPLE_ROWS}"
            sample = tuple(row for (row,) in session.execute(query)) if count else None
        except WarehouseError:
            sample = None
        return _result(check, failing_rows=count, sample=sample)

    def _remembered(self, table: TableName, build_id: str) -> Mapping[str, bool]:
        memory = self._survey.history(table).checks
        return memory.passed if memory and memory.build_id == build_id else {}

    def _is_self_contained(self, name: str, check: Check) -> bool:
        """Whether the check is pure and reads nothing but the model's stored rows."""
        query, catalog = check.query, self._survey.catalog
        return not (
            self._models[name].spec.is_view
            or set(check.referents) != {name}
            or query.files
            or any(each in fold(query.text) for each in catalog.types)
            or any(call.finding or call.name in catalog.macros for call in query.calls)
            or any(finding.hazard is not Hazard.NOT_PLAIN for finding in query.findings)
        )


def _result(
    check: Check,
    *,
    failing_rows: int | None = None,
    sample: tuple[str, ...] | None = None,
    error: str | None = None,
    reused: bool = False,
) -> CheckResult:
    return CheckResult(
        name=check.name,
        kind=check.kind,
        column=check.column,
        severity=check.severity,
        passed=failing_rows == 0,
        failing_rows=failing_rows or 0,
        sample=sample,
        error=error,
        reused=reused,
    )
