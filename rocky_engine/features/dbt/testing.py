"""One of dbt's tests: has it run, unless a pass on the same build of its table still holds."""

from functools import partial

from rocky_engine.checks.evaluation import is_pure
from rocky_engine.features.dbt import eligibility
from rocky_engine.features.dbt.building import Shared
from rocky_engine.features.dbt.judging import Rendering, analyzed
from rocky_engine.features.dbt.knowledge import DbtContext
from rocky_engine.features.dbt.watchers import Macros, Statements
from rocky_engine.hashing import digest
from rocky_engine.loaders.dbt.internals import Report, Step
from rocky_engine.loaders.dbt.nodes import DbtTest
from rocky_engine.loaders.dbt.profiles import without_secrets
from rocky_engine.severity import CheckSeverity
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import CheckResult

_SCRATCH = "__dbt_tmp"  # in the name of the table that dbt makes for a unit test


class NodeTest:
    def __init__(self, shared: Shared, test: DbtTest) -> None:
        self._shared, self._knowledge, self.test = shared, shared.knowledge, test
        self._is_reused = False
        self.rendering = Rendering(())
        # Set if its result follows from its owner's build alone: that build, and the test's key.
        self.memory: tuple[str, str] | None = None

    def run(self, step: Step) -> None:
        knowledge, config = self._knowledge, self.test.config
        if self.test.kind == "unit":
            # dbt renders the model only now, with all of the user's macros.
            alone = partial(knowledge.turns.turn, alone=True)
            step.run(Statements(knowledge.dialect, alone, _SCRATCH))
            return
        stores = config.get("store_failures")
        stores = self._shared.build.stores_failures if stores is None else stores
        is_unknown = bool(self.rendering.has_written or config.get("sql_header"))
        with knowledge.turns.turn(alone=is_unknown) as be_alone:
            knowledge.require_go_ahead()
            macros = Macros(knowledge.dialect, be_alone)
            if stores:
                failures = self._shared.build.failures_table(self.test.id)
                with knowledge.writing(failures):
                    knowledge.now.lose(failures)
                    step.run(macros)
                return
            memory = None if is_unknown else self._memory(knowledge.now)
            known = memory and knowledge.first.history(self._table(knowledge.now)).checks
            if memory and known and known.build_id == memory[0] and known.passed.get(memory[1]):
                self._is_reused = True
                step.skip("unchanged")
            else:
                step.run(macros)
            self.memory = None if macros.custom else memory

    def _table(self, run: DbtContext) -> TableName:
        return run.plan.destination.tables[self.test.owner]

    def _memory(self, run: DbtContext) -> tuple[str, str] | None:
        """Return the build and the key, if the test is pure and reads only an intact table."""
        if not (run.plan.policy.enabled and self.test.owner in run.plan.destination.tables):
            return None
        table, project = self._table(run), self._shared.build.project
        build_id = self._knowledge.intact.get(table)
        if not build_id or run.relations[table].kind != "table":
            return None
        texts = (*self.rendering.code, *eligibility.expressions(self.test.config))
        code = [analyzed(run, text) for text in texts]
        for query in code:
            if isinstance(query, str) or not is_pure(query, run.catalog):
                return None
            if any(run.resolver.resolve(ref.parts, None) != table for ref in query.tables):
                return None
        logic = (eligibility.shapes(code), self.test.config, project.versions, project.overrides)
        return build_id, digest(*logic, dict(run.catalog.environment))[:32]

    def result(self, report: Report) -> CheckResult:
        test, secrets = self.test, self._shared.build.secrets
        passed = not (report.error or report.is_failure or report.is_warning)
        is_warning = report.is_warning or (passed and test.is_warning)
        has_diff = test.kind == "unit" and report.is_failure
        lines = without_secrets(report.message, secrets).splitlines()
        return CheckResult(
            name=test.name,
            kind=test.kind,
            column=test.column,
            severity=CheckSeverity.WARNING if is_warning else CheckSeverity.ERROR,
            passed=passed,
            failing_rows=report.failures,
            sample=tuple(filter(None, lines)) if has_diff else None,
            error=report.error and without_secrets(report.error, secrets),
            reused=self._is_reused,
        )
