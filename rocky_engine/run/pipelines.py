"""`rocky run --dag`: every pipeline of a project, in dependency order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rocky_engine.compile.compiler import compile_pipeline
from rocky_engine.compile.graph import build_order
from rocky_engine.errors import FailureKind, ProjectError, RockyError, did_you_mean
from rocky_engine.project.project import Pipeline, Project
from rocky_engine.run.result import (
    Contained,
    ExecutionSummary,
    Permissions,
    RunError,
    RunResult,
    Savings,
)
from rocky_engine.state.records import RunStatus

_FAILED = (RunStatus.FAILURE, RunStatus.PARTIAL_FAILURE)


def run_all(
    project: Project, variables: Mapping[str, str], run_one: Callable[[Pipeline], RunResult]
) -> RunResult:
    """A pipeline that fails holds back those that depend on it, and no others."""
    graphs = {
        name: compile_pipeline(project.pipeline(name), variables) for name in project.pipelines
    }
    writers = {table: name for name, graph in graphs.items() for table in graph.owners}
    parents = {}
    for name, graph in graphs.items():
        read = (writers.get(table) for model in graph.models for table in graph.sources(model))
        parents[name] = {*_declared(project, name), *filter(None, read)}

    results: list[RunResult] = []
    errors: list[RunError] = []
    held: list[Contained] = []
    failed: set[str] = set()
    for name in _in_order(project, parents):
        if blockers := tuple(sorted(parents[name] & failed)):
            failed.add(name)
            hint = f"fix the pipeline {', '.join(blockers)} and run again"
            held += [
                Contained(model=m, blocked_by=blockers, unblock_hint=hint)
                for m in graphs[name].stored
            ]
            continue
        try:
            results.append(run_one(graphs[name].pipeline))
        except RockyError as error:
            if not results:
                raise
            # Earlier pipelines have written, so this is a result and no longer a refusal.
            failed.add(name)
            errors.append(
                RunError(asset_key=(name,), error=str(error), failure_kind=FailureKind.UNKNOWN)
            )
            continue
        if results[-1].interrupted:
            break
        if results[-1].status in _FAILED:
            failed.add(name)
    return _combine(results, errors, held)


def _declared(project: Project, name: str) -> Sequence[str]:
    declared = project.pipelines[name].depends_on
    for other in declared:
        if other not in project.pipelines:
            raise ProjectError(
                f"`pipeline.{name}.depends_on` names the unknown pipeline '{other}'",
                hint=did_you_mean(other, project.pipelines, "list only pipelines of this project"),
                file=project.file,
            )
    return declared


def _in_order(project: Project, parents: Mapping[str, set[str]]) -> list[str]:
    try:
        return build_order({name: sorted(above) for name, above in parents.items()})
    except ProjectError as cycle:
        hint = "remove one of these pipelines from another's `depends_on`, or from its SQL"
        raise ProjectError(f"pipeline {cycle.message}", hint=hint, file=project.file) from None


def _combine(results: list[RunResult], errors: list[RunError], held: list[Contained]) -> RunResult:
    """One document for several runs. Each is in the history under its own id."""

    def joined(field: str) -> tuple[Any, ...]:
        return tuple(item for result in results for item in getattr(result, field) or ())

    def total(field: str, of: Sequence[object] = results) -> Any:
        return sum(getattr(each, field) for each in of)

    status = (
        results[0].status if len({result.status for result in results}) == 1 else RunStatus.SUCCESS
    )
    if errors or any(result.status in _FAILED for result in results):
        status = RunStatus.PARTIAL_FAILURE if joined("materializations") else RunStatus.FAILURE
    savings = [result.savings for result in results if result.savings]
    return RunResult(
        status=status,
        dry_run=results[0].dry_run,
        idempotency_key=results[0].idempotency_key,
        duration_ms=total("duration_ms"),
        interrupted=results[-1].interrupted,
        tables_skipped=total("tables_skipped"),
        tables_failed=total("tables_failed"),
        materializations=joined("materializations"),
        model_decisions=joined("model_decisions") or None,
        savings=Savings(**{f: total(f, savings) for f in Savings.model_fields})
        if savings
        else None,
        errors=(*joined("errors"), *errors) or None,
        contained=(*joined("contained"), *held) or None,
        warnings=joined("warnings") or None,
        budget_breaches=joined("budget_breaches") or None,
        check_results=joined("check_results"),
        check_gate_failed=any(result.check_gate_failed for result in results) or None,
        partition_summaries=joined("partition_summaries") or None,
        execution=ExecutionSummary(
            concurrency=max(result.execution.concurrency for result in results),
            tables_processed=len(joined("executions")),
            tables_failed=total("tables_failed"),
        ),
        permissions=Permissions(
            schemas_created=total("schemas_created", [r.permissions for r in results])
        ),
        executions=joined("executions"),
    )
