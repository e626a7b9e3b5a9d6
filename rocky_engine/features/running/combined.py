"""Adds the results of several pipelines' runs up to one."""

from collections.abc import Sequence
from typing import Any

from rocky_engine.governance.needs import Governed
from rocky_engine.run.result import (
    Contained,
    Drift,
    ExecutionSummary,
    Permissions,
    RunError,
    RunResult,
    RunSavings,
)
from rocky_engine.state.records import RunStatus

FAILED = (RunStatus.FAILURE, RunStatus.PARTIAL_FAILURE)


def combine(results: list[RunResult], errors: list[RunError], held: list[Contained]) -> RunResult:
    """One document for several runs. Each is in the history under its own id."""

    def joined(field: str) -> tuple[Any, ...]:
        return tuple(item for result in results for item in getattr(result, field) or ())

    def total(field: str, of: Sequence[object] = results) -> Any:
        return sum(getattr(part, field) for part in of)

    status = (
        results[0].status if len({result.status for result in results}) == 1 else RunStatus.SUCCESS
    )
    if errors or any(result.status in FAILED for result in results):
        status = RunStatus.PARTIAL_FAILURE if joined("materializations") else RunStatus.FAILURE
    drifts = [result.drift for result in results]
    savings = [result.savings for result in results if result.savings]
    governed = [result.governance for result in results if result.governance]
    changes = {
        field: tuple(item for done in governed for item in getattr(done, field))
        for field in Governed.model_fields.keys() - {"env"}
    }
    return RunResult(
        status=status,
        governance=Governed(env=governed[0].env, **changes) if governed else None,
        dry_run=results[0].dry_run,
        idempotency_key=results[0].idempotency_key,
        duration_ms=total("duration_ms"),
        interrupted=results[-1].interrupted,
        pipeline_type=results[0].pipeline_type,
        filter=results[0].filter,
        shadow=results[0].shadow,
        branch=results[0].branch,
        target=results[0].target,
        tables_copied=total("tables_copied"),
        excluded_tables=joined("excluded_tables") or None,
        drift=Drift(
            tables_checked=total("tables_checked", drifts),
            tables_drifted=total("tables_drifted", drifts),
            actions_taken=tuple(action for drift in drifts for action in drift.actions_taken),
        ),
        tables_skipped=total("tables_skipped"),
        tables_failed=total("tables_failed"),
        materializations=joined("materializations"),
        model_decisions=joined("model_decisions") or None,
        savings=RunSavings(**{f: total(f, savings) for f in RunSavings.model_fields})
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
