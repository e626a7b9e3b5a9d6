"""Builds the models in memory, checks their contracts and runs their unit tests."""

from collections.abc import Mapping, Sequence

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import RockyError, RunRefused, located
from rocky_engine.features.reports.contracts import contract_diagnostics
from rocky_engine.features.scratch.builder import ScratchBuilder
from rocky_engine.features.scratch.database import Scratch, in_scratch
from rocky_engine.features.scratch.inference import Inference
from rocky_engine.features.scratch.seed_script import has_seed_script
from rocky_engine.features.unit_tests.case import run_case
from rocky_engine.features.unit_tests.report import (
    Failure,
    InMemoryReport,
    ModelResult,
    UnbuiltModel,
    UnitTestResult,
    UnitTestResults,
)
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.diagnostics import CompileError, Diagnostic, Severity
from rocky_engine.model.graph import Graph
from rocky_engine.model.tests import UnitTest


def run_suite(
    pipeline: Pipeline, variables: Mapping[str, str], models: Sequence[str] = ()
) -> InMemoryReport:
    """Test these models in memory, or all if none is named."""
    pipeline.adapter.require(Capability.LOCAL_ENGINE, "`rocky test` without --declarative")
    try:
        graph = compile_pipeline(pipeline, variables)
    except CompileError as error:
        return _not_compiled(error)
    names = testable(graph, models) or [*graph.models]
    with_seed = has_seed_script(pipeline.project.root)
    return in_scratch(graph, lambda scratch: _test(scratch, graph, names), with_seed=with_seed)


def testable(graph: Graph, models: Sequence[str]) -> list[str]:
    """Return the named models. With none named, in a dbt project, return Rocky's own."""
    names = [*dict.fromkeys(graph.find(name).name for name in models)]
    if not graph.manifest.targets:
        return names
    own = [name for name in names or graph.stored if not graph.models[name].spec.is_external]
    if not own or len(own) < len(names):
        raise RunRefused(
            "`rocky test` tests Rocky's models, and not dbt's",
            hint="run `rocky run --select resource_type:test`; a unit test runs with its model",
        )
    return own


def _test(scratch: Scratch, graph: Graph, names: list[str]) -> InMemoryReport:
    builder = ScratchBuilder(scratch, graph, with_rows=True)
    builder.build(names)
    inference = Inference(builder)
    breaches = contract_diagnostics(builder, inference, names)
    cases = [
        _case(builder, inference, name, test)
        for name in names
        for test in graph.models[name].spec.unit_tests
    ]
    results, not_built = [], []
    for name in names:
        outcome = builder.outcomes[name]
        errors = [outcome.error] if outcome.error else []
        errors += [_text(d) for d in breaches if d.model == name and d.severity is Severity.ERROR]
        if errors:
            results.append(ModelResult(model=name, status="fail", error="\n".join(errors)))
        elif outcome.built:
            results.append(ModelResult(model=name, status="pass"))
        else:
            not_built.append(UnbuiltModel(model=name, missing=outcome.missing))
    failures = [
        Failure(name=result.model, error=result.error) for result in results if result.error
    ]
    failures += [_failure(graph, case) for case in cases if case.error]
    total, cases_passed = len(results) + len(cases), sum(case.passed for case in cases)
    return InMemoryReport(
        total=total,
        passed=total - len(failures),
        failed=len(failures),
        failures=tuple(failures),
        model_results=tuple(results),
        not_built=tuple(not_built),
        unit_tests=UnitTestResults(
            total=len(cases),
            passed=cases_passed,
            failed=len(cases) - cases_passed,
            results=tuple(cases),
        ),
        diagnostics=(*(d for d in graph.warnings if d.model in ("", *names)), *breaches),
    )


def _case(
    builder: ScratchBuilder, inference: Inference, model: str, test: UnitTest
) -> UnitTestResult:
    try:
        error = run_case(builder, inference, model, test)
    except RockyError as problem:
        error = str(problem)
    return UnitTestResult(model=model, test=test.name, passed=error is None, error=error)


def _failure(graph: Graph, case: UnitTestResult) -> Failure:
    spec = graph.models[case.model].spec
    index = [test.name for test in spec.unit_tests].index(case.test)
    place = spec.place_of(f"test.{index}")
    return Failure(name=f"{case.model}::{case.test}", error=f"{place}: {case.error}")


def _not_compiled(error: CompileError) -> InMemoryReport:
    failures = tuple(
        Failure(name=diagnostic.model or "compile", error=str(diagnostic))
        for diagnostic in error.errors
    )
    count = len(failures)
    return InMemoryReport(
        total=count, passed=0, failed=count, failures=failures, diagnostics=error.diagnostics
    )


def _text(diagnostic: Diagnostic) -> str:
    message = f"{diagnostic.code}: {diagnostic.message}"
    return located(message, diagnostic.suggestion, None, None)
