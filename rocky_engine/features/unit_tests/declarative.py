"""`rocky test --declarative`, in the document that `rocky test` prints."""

from collections.abc import Callable

from rocky_engine.features.declarative_checks import (
    DeclarativeResult,
    DeclarativeResults,
    check_tables,
)
from rocky_engine.features.unit_tests.report import Failure, ResultTotals
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.run.options import RunOptions
from rocky_engine.state.records import CheckSeverity


class DeclarativeReport(ResultTotals):
    """A failed check of severity `warning` counts in `total` only."""

    declarative: DeclarativeResults


def run_declarative(
    pipeline: Pipeline, options: RunOptions, on_notice: Callable[[str], None]
) -> DeclarativeReport:
    checked = check_tables(pipeline, options, on_notice)
    failures = [
        Failure(name=f"{result.model}::{result.name}", error=result.detail or "the check failed")
        for result in checked.results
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
