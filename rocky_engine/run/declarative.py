"""`rocky test --declarative`: every check, on the tables as they are. Nothing is written."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal

from rocky_engine.documents import Value
from rocky_engine.project.project import Pipeline
from rocky_engine.project.tests import CheckSeverity
from rocky_engine.run.checker import Checker
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan import make_plan
from rocky_engine.run.survey import take_survey
from rocky_engine.state.records import CheckResult
from rocky_engine.warehouse.duckdb.adapter import open_warehouse
from rocky_engine.warehouse.duckdb.connection import read_only
from rocky_engine.warehouse.duckdb.interruption import stop_on_ctrl_c

Status = Literal["pass", "fail", "error"]


class DeclarativeResult(Value):
    model: str
    table: str
    name: str
    test_type: str
    column: str | None
    status: Status
    severity: CheckSeverity
    sql: str
    detail: str | None


class DeclarativeResults(Value):
    total: int
    passed: int
    failed: int
    warned: int
    errored: int
    results: tuple[DeclarativeResult, ...]

    @property
    def ok(self) -> bool:
        return not (self.failed or self.errored)


def check_tables(
    pipeline: Pipeline, options: RunOptions, on_notice: Callable[[str], None]
) -> DeclarativeResults:
    plan, results = make_plan(pipeline, options), []
    with (
        open_warehouse(pipeline, read_only(plan.databases), on_notice) as warehouse,
        warehouse.session() as session,
    ):
        survey = take_survey(plan, warehouse)
        checker = Checker(survey)
        for name in plan.selected:
            table = plan.destination.tables[name]
            # A branch holds only the models that were built into it.
            if options.branch and not options.models and table not in survey.catalog.relations:
                continue
            for check in plan.graph.models[name].checks:
                evaluate = partial(checker.evaluate, session, check)
                result = stop_on_ctrl_c(evaluate, warehouse.interrupt)
                results.append(_describe(name, str(table), checker.sql(check), result))
    tally = Counter(
        "warn" if each.status == "fail" and each.severity is CheckSeverity.WARNING else each.status
        for each in results
    )
    return DeclarativeResults(
        total=len(results),
        passed=tally["pass"],
        failed=tally["fail"],
        warned=tally["warn"],
        errored=tally["error"],
        results=tuple(results),
    )


def _describe(model: str, table: str, sql: str, result: CheckResult) -> DeclarativeResult:
    status: Status = "pass" if result.passed else "error" if result.error else "fail"
    return DeclarativeResult(
        model=model,
        table=table,
        name=result.name,
        test_type=result.kind,
        column=result.column,
        status=status,
        severity=result.severity,
        sql=sql,
        detail=None if result.passed else result.detail,
    )
