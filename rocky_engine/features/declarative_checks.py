"""`rocky test --declarative`: every check, on the tables as they are. Nothing is written."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

from rocky_engine.documents import Value
from rocky_engine.features.inspection import Inspected, inspect_tables
from rocky_engine.features.running.planning import compile_for
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.run.options import RunOptions
from rocky_engine.state.records import FRESHNESS, CheckSeverity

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
    tests = inspect_tables(
        compile_for(pipeline, options), options, on_notice, lambda model, check: check != FRESHNESS
    )
    results = [_describe(each) for each in tests]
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


def _describe(inspected: Inspected) -> DeclarativeResult:
    result = inspected.result
    status: Status = "pass" if result.passed else "error" if result.error else "fail"
    return DeclarativeResult(
        model=inspected.model,
        table=str(inspected.table),
        name=result.name,
        test_type=result.kind,
        column=result.column,
        status=status,
        severity=result.severity,
        sql=inspected.sql,
        detail=None if result.passed else result.detail,
    )
