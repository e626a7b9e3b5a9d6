"""What `rocky test` returns."""

from typing import Literal

from rocky_engine.documents import Document, Value
from rocky_engine.model.diagnostics import Diagnostic


class Failure(Value):
    name: str
    error: str


class ModelResult(Value):
    model: str
    status: Literal["pass", "fail"]
    error: str | None = None


class UnbuiltModel(Value):
    """A model that is neither a pass nor a failure, because its input is not in memory."""

    model: str
    missing: tuple[str, ...]


class UnitTestResult(Value):
    model: str
    test: str
    passed: bool
    error: str | None = None


class UnitTestResults(Value):
    total: int
    passed: int
    failed: int
    results: tuple[UnitTestResult, ...]


class ResultTotals(Document):
    command: str = "test"
    total: int
    passed: int
    failed: int
    failures: tuple[Failure, ...]


class InMemoryReport(ResultTotals):
    """The totals count `model_results` and `unit_tests` together."""

    model_results: tuple[ModelResult, ...] = ()
    not_built: tuple[UnbuiltModel, ...] = ()
    unit_tests: UnitTestResults | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
