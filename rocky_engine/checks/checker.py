"""Evaluates checks on the tables of a run."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.interface import Session
from rocky_engine.checks import measures as inline
from rocky_engine.checks import offending_rows
from rocky_engine.errors import RockyError, WarehouseError
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import Check
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import Hazard
from rocky_engine.sql.rewrite import redirect, subquery
from rocky_engine.state.evidence import CheckMemory
from rocky_engine.state.records import CheckResult, CheckSeverity

Results = tuple[CheckResult, ...]
# For some models, the table to read in place of the published one.
Drafts = Mapping[str, TableName]
_PUBLISHED: Drafts = MappingProxyType({})


class Checker:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._plan = run.plan
        self._models = run.plan.graph.models

    def of_step(self, name: str) -> list[Check]:
        """The checks of a model that can be evaluated in its own turn."""
        late = self._run.late_checks(name)
        return [check for check in self._models[name].checks if check not in late]

    def on_draft(self, session: Session, checks: Sequence[Check], drafts: Drafts) -> Results:
        """Evaluate checks on a build that is not published yet.

        An error can abort DuckDB's transaction, so warnings wait until the build is published,
        unless it has failed anyway. The checks after such an error have no result.
        """
        results: dict[str, CheckResult] = {}
        for check in sorted(checks, key=lambda check: not is_blocking(check)):
            if all(result.passed for result in results.values()):
                if not is_blocking(check):
                    break
            elif not answers(session):
                break
            results[check.name] = self.evaluate(session, check, drafts)
        return tuple(results[check.name] for check in checks if check.name in results)

    def after_step(
        self, session: Session, name: str, build_id: str, skipped: bool, evaluated: Results = ()
    ) -> tuple[Results, CheckMemory | None]:
        """Check a model that was just built or skipped, where `evaluated` lacks the result.

        A skip never turns a check green.
        """
        checks, done = self.of_step(name), {result.name: result for result in evaluated}
        known = self._remembered(self._plan.destination.tables[name], build_id) if skipped else {}
        results = tuple(
            _result(check, failing_rows=0, reused=True)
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
        """The checks that read a later model, on its real table. They have seen only its stage."""
        checks = {name: self._run.late_checks(name) for name in finished}
        for name in self._own_upstreams:
            # It was checked before the run, against tables that the run has replaced since.
            own = self._models[name].checks
            checks[name] = [c for c in own if any(each in finished for each in c.relations)]
        return {
            name: tuple(self.evaluate(session, check) for check in each)
            for name, each in checks.items()
            if each
        }

    def failing_upstreams(self, session: Session) -> dict[str, Results]:
        """The models that this run reads and does not build, whose checks fail.

        A check is evaluated again unless a recorded pass still holds. So a failure outlasts the
        run that found it, and a lost store as well.
        """
        found = {name: self._recheck(session, name) for name in self._own_upstreams}
        for inputs in self._run.inputs.values():
            found |= dict(filter(None, map(self._foreign_failure, (*inputs.tables, *inputs.views))))
        return {name: each for name, each in found.items() if any(r.blocks for r in each)}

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
        # A deferred table is production's to check, unless no successful run there vouches for it.
        vouched = deferred and (
            not deferred.recorded or deferred.recorded.execution.build_id == build_id
        )
        intact = bool(known) and relation.kind == "table" and self._is_intact(session, table)

        def has_passed(check: Check) -> bool:
            if vouched:
                return known.get(check.key, True)
            return intact and known.get(check.key, False) and self._is_self_contained(name, check)

        return tuple(
            self.evaluate(session, check)
            for check in self._models[name].checks
            if is_blocking(check) and check not in late and not has_passed(check)
        )

    def _is_intact(self, session: Session, table: TableName) -> bool:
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
        """Another pipeline's checks are not ours to evaluate, so its last word stands."""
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

    def _locate(self, name: str, drafts: Drafts) -> TableName | None:
        return drafts.get(name) or self._plan.locate(name)

    def sql(self, check: Check, drafts: Drafts = _PUBLISHED) -> str:
        manifest, names = self._plan.graph.manifest, []
        for ref, relation in zip(check.query.tables, check.relations, strict=True):
            table = self._locate(relation, drafts) if isinstance(relation, str) else relation
            if table is None:
                raise RockyError(f"production has no table for {relation}")
            is_model = isinstance(relation, str)
            names.append(table.parts if is_model else manifest.adapter.qualified(ref.parts))
        return redirect(check.query, names, manifest.root, manifest.adapter.dialect)

    def evaluate(self, session: Session, check: Check, drafts: Drafts = _PUBLISHED) -> CheckResult:
        """A check that cannot be evaluated has not passed."""
        try:
            query = self.sql(check, drafts)
            if check.kind == "contract" and (result := self._by_columns(session, check, drafts)):
                return result
            if check.kind in inline.KINDS:
                return self._measured(session, check, drafts)
            counted = f"{session.dialect.builtin('count')}(*)"
            [(count,)] = session.execute(f"SELECT {counted} FROM {subquery(query)} AS offenders")
        except RockyError as error:
            return _result(check, error=self._described(check, error))
        sample = None
        if count:
            with suppress(WarehouseError):
                sample = offending_rows.to_show(self._run, session, check, query, count)
        return _result(check, failing_rows=count, sample=sample)

    def _described(self, check: Check, error: RockyError) -> str:
        """An error hides every value, unless the check reads nothing classified."""
        privacy = self._run.privacy
        if isinstance(error, WarehouseError) and privacy:
            for name in (each for each in check.relations if isinstance(each, str)):
                if self._is_self_contained(name, check) and not privacy.hides_any(name):
                    return error.unredacted or error.message
        return error.message

    def _measured(self, session: Session, check: Check, drafts: Drafts) -> CheckResult:
        name = next((read for read in check.relations if isinstance(read, str)), None)
        spec = self._models[name].spec if name else None
        compared = (
            (spec.follows, self._locate(spec.name, drafts)) if spec and spec.follows else None
        )
        added = list(spec.added_columns if spec else ())
        query = self.sql(check, drafts)
        if check.kind == "cross_source_overlap":
            query = offending_rows.masked(self._run, session, check, query)
        found = inline.measure(session, check, query, compared, added)
        if (privacy := self._run.privacy) and privacy.hides_result(check):
            found.pop("result_value", None)  # such as max(salary); a count is not classified
        if "query" in found:
            found["query"] = self.sql(check)  # a draft's name would be of no use afterwards
        return _result(check).model_copy(update=found)

    def _by_columns(self, session: Session, check: Check, drafts: Drafts) -> CheckResult | None:
        """The result of a part of a contract, unless it takes the rows to tell."""
        table = self._locate(str(check.relations[0]), drafts)
        assert table is not None, "its SQL has just been pointed at that table"
        types = {fold(c.name): session.dialect.canonical(c.type) for c in session.columns(table)}
        if check.column and fold(check.column) in types:
            return None
        broken = [
            f"{each.column}: promised {each.type}, found {types.get(each.column, 'absent')}"
            for each in check.promises
            if not each.is_kept_by(types.get(each.column))
        ]
        return _result(check, failing_rows=len(broken), sample=tuple(broken) or None)

    def _remembered(self, table: TableName, build_id: str) -> Mapping[str, bool]:
        memory = self._run.history(table).checks
        return memory.passed if memory and memory.build_id == build_id else {}

    def _is_self_contained(self, name: str, check: Check) -> bool:
        """Whether the check is pure and reads nothing but the model's stored rows."""
        query, catalog = check.query, self._run.catalog
        return not (
            self._models[name].spec.is_view
            or set(check.relations) != {name}
            or query.files
            or any(each in fold(query.text) for each in catalog.types)
            or any(call.finding or call.name in catalog.macros for call in query.calls)
            or any(finding.hazard is not Hazard.NOT_PLAIN for finding in query.findings)
        )


def is_blocking(check: Check) -> bool:
    return check.severity is CheckSeverity.ERROR


def unevaluated(checks: Sequence[Check], reason: str) -> Results:
    return tuple(_result(check, error=reason) for check in checks)


def answers(session: Session) -> bool:
    """False once an error has aborted the session's transaction."""
    try:
        return not session.can(Capability.TRANSACTIONS) or bool(session.execute("SELECT 1"))
    except WarehouseError:
        return False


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
