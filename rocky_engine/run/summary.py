"""Adds a run's executions up to its result."""

from collections.abc import Mapping, Sequence

from rocky_engine.compile.diagnostics import CompileError
from rocky_engine.compile.graph import reachable
from rocky_engine.errors import FailureKind
from rocky_engine.gate.verdict import Verdict
from rocky_engine.run.plan import Plan
from rocky_engine.run.result import (
    Contained,
    ExecutionSummary,
    Materialization,
    MaterializationMetadata,
    ModelDecision,
    Permissions,
    RunError,
    RunResult,
    Savings,
)
from rocky_engine.run.step import Outcome
from rocky_engine.state.records import Execution, ModelStatus, RunStatus


def summarize(
    plan: Plan,
    outcomes: Mapping[str, Outcome],
    *,
    run_id: str,
    duration_ms: int,
    interrupted: bool,
    schemas_created: int,
    warnings: Sequence[str],
) -> RunResult:
    done = [outcomes[name] for name in plan.selected if name in outcomes]
    executions = [outcome.execution for outcome in done]
    built = [each for each in executions if each.status is ModelStatus.SUCCESS]
    errors = [
        RunError(asset_key=_key(plan, o.execution), error=o.execution.error, failure_kind=o.failure)
        for o in done
        if o.failure and o.execution.error
    ]
    incomplete = bool(errors) or len(done) < len(plan.selected)
    failed_status = RunStatus.PARTIAL_FAILURE if built else RunStatus.FAILURE
    verdicts = {each.model_name: Verdict(each.decision, each.causes) for each in executions}
    return RunResult(
        status=failed_status if incomplete else RunStatus.SUCCESS,
        run_id=run_id,
        target=plan.options.target,
        branch=plan.options.branch,
        shadow=not plan.keeps_baselines or None,
        duration_ms=duration_ms,
        interrupted=interrupted and incomplete,
        tables_skipped=len(executions) - len(built) - len(errors),
        tables_failed=len(errors),
        materializations=tuple(_materialization(plan, each) for each in built),
        model_decisions=_decisions(verdicts) if plan.policy.enabled else None,
        deferred=tuple(read for each in executions for read in each.deferred) or None,
        savings=_savings(plan, executions) if plan.policy.enabled else None,
        errors=tuple(errors) or None,
        contained=_contained(plan, outcomes) or None,
        warnings=tuple(warnings) or None,
        execution=ExecutionSummary(
            concurrency=plan.parallel, tables_processed=len(done), tables_failed=len(errors)
        ),
        permissions=Permissions(schemas_created=schemas_created),
        executions=tuple(executions),
    )


def summarize_dry_run(
    plan: Plan, verdicts: Mapping[str, Verdict], duration_ms: int, warnings: Sequence[str]
) -> RunResult:
    return RunResult(
        status=RunStatus.SUCCESS,
        dry_run=True,
        target=plan.options.target,
        branch=plan.options.branch,
        shadow=not plan.keeps_baselines or None,
        duration_ms=duration_ms,
        model_decisions=_decisions({name: verdicts[name] for name in plan.selected}),
        deferred=tuple(r for name in plan.selected for r in plan.deferred_reads(name)) or None,
        warnings=tuple(warnings) or None,
        execution=ExecutionSummary(concurrency=plan.parallel, tables_processed=0, tables_failed=0),
    )


def summarize_compile_error(error: CompileError, duration_ms: int) -> RunResult:
    errors = tuple(
        RunError(
            asset_key=(each.model,) if each.model else (),
            error=str(each),
            failure_kind=FailureKind.COMPILE_ERROR,
        )
        for each in error.errors
    )
    return RunResult(
        status=RunStatus.FAILURE,
        duration_ms=duration_ms,
        tables_failed=len(errors),
        errors=errors,
        execution=ExecutionSummary(concurrency=0, tables_processed=0, tables_failed=len(errors)),
    )


def _key(plan: Plan, execution: Execution) -> tuple[str, ...]:
    return plan.graph.models[execution.model_name].spec.target.parts


def _materialization(plan: Plan, execution: Execution) -> Materialization:
    return Materialization(
        asset_key=_key(plan, execution),
        started_at=execution.started_at,
        duration_ms=execution.duration_ms,
        rows_copied=execution.rows_affected,
        cost_usd=execution.cost_usd,
        metadata=MaterializationMetadata(
            strategy=execution.strategy,
            target_table_full_name=str(execution.table),
            sql_hash=execution.sql_hash,
            column_count=execution.column_count,
        ),
    )


def _decisions(verdicts: Mapping[str, Verdict]) -> tuple[ModelDecision, ...]:
    return tuple(
        ModelDecision(
            model=name,
            decision=each.decision,
            reason=each.reason,
            reason_code=each.causes[0].reason,
        )
        for name, each in verdicts.items()
    )


def _savings(plan: Plan, executions: Sequence[Execution]) -> Savings:
    avoided = sum(each.saved_ms for each in executions)
    probing = sum(each.probe_ms for each in executions)
    cost = plan.graph.pipeline.project.config.cost
    return Savings(
        avoided_ms=avoided,
        probe_ms=probing,
        net_ms=avoided - probing,
        avoided_usd=cost.of(avoided),
        net_usd=cost.of(avoided) - cost.of(probing),
    )


def _contained(plan: Plan, outcomes: Mapping[str, Outcome]) -> tuple[Contained, ...]:
    failed = [name for name, outcome in outcomes.items() if outcome.failure]
    below = {name: reachable([name], plan.graph.children) for name in failed}
    contained = []
    for name in plan.selected if failed else ():
        if name not in outcomes:
            upstream = tuple(each for each in failed if name in below[each])
            hint = f"fix {', '.join(upstream or failed)} and run again"
            if not upstream and plan.stops_at_first_failure:
                hint += "; `[resilience] contain_failures = true` lets unrelated models go on"
            contained.append(
                Contained(model=name, blocked_by=upstream or tuple(failed), unblock_hint=hint)
            )
    return tuple(contained)
