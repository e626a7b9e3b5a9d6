"""`rocky test --declarative`: every check, on the tables as they are. Nothing is written."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from pydantic import Field

from rocky_engine.checks.places import with_places
from rocky_engine.documents import Value
from rocky_engine.features.inspection import Inspected, inspect_tables
from rocky_engine.features.running.planning import compile_for
from rocky_engine.features.unit_tests.report import Failure, ResultTotals
from rocky_engine.features.unit_tests.suite import testable
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.graph import Graph
from rocky_engine.run.options import RunOptions
from rocky_engine.run.result import describe_failure
from rocky_engine.severity import FRESHNESS, CheckSeverity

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
    report: str | None = Field(None, exclude=True)  # the detail, with its file and line


class DeclarativeResults(Value):
    total: int
    passed: int
    failed: int
    warned: int
    errored: int
    results: tuple[DeclarativeResult, ...]


class DeclarativeReport(ResultTotals):
    """A failed check of severity `warning` counts in `total` only."""

    declarative: DeclarativeResults


def run_declarative(
    pipeline: Pipeline, options: RunOptions, on_notice: Callable[[str], None]
) -> DeclarativeReport:
    graph = compile_for(pipeline, options)
    options = replace(options, models=tuple(testable(graph, options.models)))
    tests = inspect_tables(graph, options, on_notice, lambda model, check: check != FRESHNESS)
    results = tuple(_describe(graph, test) for test in tests)
    tally = Counter("warn" if is_warning(result) else result.status for result in results)
    checked = DeclarativeResults(
        total=len(results),
        passed=tally["pass"],
        failed=tally["fail"],
        warned=tally["warn"],
        errored=tally["error"],
        results=results,
    )
    failures = [
        Failure(name=f"{result.model}::{result.name}", error=result.detail or "the check failed")
        for result in results
        if result.status != "pass" and not is_warning(result)
    ]
    return DeclarativeReport(
        total=checked.total,
        passed=checked.passed,
        failed=len(failures),
        failures=tuple(failures),
        declarative=checked,
    )


def is_warning(result: DeclarativeResult) -> bool:
    return result.status == "fail" and result.severity is CheckSeverity.WARNING


def _describe(graph: Graph, inspected: Inspected) -> DeclarativeResult:
    result = with_places(graph, inspected.model, inspected.result)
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
        detail=None if result.passed else result.account,
        report=None if result.passed else describe_failure(inspected.model, result),
    )
