"""Several pipelines in one command: `rocky run --dag` and `--all`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rocky_engine.adapters.databases import read_only
from rocky_engine.errors import FailureKind, ProjectError, RockyError, WarehouseError, did_you_mean
from rocky_engine.features.running.planning import compile_for, outline_of
from rocky_engine.governance.needs import Governed
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.model.graph import Graph, build_order
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.context import read_context
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.result import (
    Contained,
    Drift,
    ExecutionSummary,
    Permissions,
    RunError,
    RunResult,
    RunSavings,
)
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import RunStatus

_FAILED = (RunStatus.FAILURE, RunStatus.PARTIAL_FAILURE)


def run_all(
    project: Project,
    options_for: Callable[[Pipeline], RunOptions],
    execute: Callable[[Graph, RunOptions], RunResult],
    on_wait: Callable[[str], None],
) -> RunResult:
    """Run every pipeline, as `--dag` does. One that fails holds back only its dependents."""
    pipelines = {name: discovered(project.pipeline(name), on_wait) for name in project.pipelines}
    plans = {name: _plan(one, options_for(one)) for name, one in pipelines.items()}
    writers = _writers(plans)
    parents = {}
    for name, plan in plans.items():
        read = (writers.get(table) for table in _tables_read(plan, on_wait))
        parents[name] = {*_declared(project, name), *filter(None, read)} - {name}

    results: list[RunResult] = []
    errors: list[RunError] = []
    held: list[Contained] = []
    failed: set[str] = set()
    refusal = None
    for name in _in_order(project, parents):
        if blockers := tuple(sorted(parents[name] & failed)):
            failed.add(name)
            held += _held_back(plans[name].graph.stored, blockers)
            continue
        try:
            results.append(execute(plans[name].graph, plans[name].options))
        except RockyError as error:
            refusal = refusal or error
            failed.add(name)
            errors.append(_refusal(name, error))
            continue
        if results[-1].interrupted:
            break
        if results[-1].status in _FAILED:
            failed.add(name)
    if refusal and not results:
        raise refusal
    return _combined(results, errors, held)


def run_then_models(
    replication: Pipeline,
    models: Pipeline,
    options_for: Callable[[Pipeline], RunOptions],
    execute: Callable[[Graph, RunOptions], RunResult],
    on_notice: Callable[[str], None],
) -> RunResult:
    """Replicate and then, unless a table failed, build the models, as `--all` does."""
    models.refuse_dbt("--all", "`rocky run --dag` runs the copies and then dbt")
    options = options_for(models)
    # A model that does not compile should stop the run before it has copied anything.
    replication = discovered(replication, on_notice, remember=not options.dry_run)
    plans = {one.name: _plan(one, options_for(one)) for one in (replication, models)}
    _writers(plans)
    copying, building = plans[replication.name], plans[models.name]
    if options.dry_run:
        on_notice("warning: the models are judged against the copies as they are now")
    options = _reading_own_copies(copying, building)
    copied = execute(copying.graph, options_for(replication))
    if copied.interrupted or copied.status in _FAILED:
        return _combined([copied], [], _held_back(building.selected, (replication.name,)))
    try:
        return _combined([copied, execute(building.graph, options)], [], [])
    except RockyError as error:
        return _combined([copied], [_refusal(models.name, error)], [])


def _plan(pipeline: Pipeline, options: RunOptions) -> Plan:
    return outline_of(compile_for(pipeline, options), options)


def _reading_own_copies(copying: Plan, building: Plan) -> RunOptions:
    """Return the models' options. They read replicated tables where this run puts them."""
    options = building.options
    if options.dry_run or not _share_warehouse(copying, building):
        return options
    specs = ((copying.graph.models[name].spec, table) for table, name in copying.writes.items())
    moved = ((spec.target, table) for spec, table in specs if spec.follows and spec.target != table)
    return replace(options, copies=tuple((old.parts, new.parts) for old, new in moved))


def _held_back(models: Sequence[str], failed: tuple[str, ...]) -> list[Contained]:
    hint = f"fix the pipeline {', '.join(failed)} and run again"
    return [Contained(model=name, blocked_by=failed, unblock_hint=hint) for name in models]


def _share_warehouse(one: Plan, other: Plan) -> bool:
    return one.graph.manifest.adapter.storage == other.graph.manifest.adapter.storage


def _refusal(pipeline: str, error: RockyError) -> RunError:
    kind = error.kind if isinstance(error, WarehouseError) else FailureKind.UNKNOWN
    return RunError(asset_key=(pipeline,), error=str(error), failure_kind=kind)


def _writers(plans: Mapping[str, Plan]) -> dict[TableName, str]:
    writers: dict[TableName, str] = {}
    for name, plan in plans.items():
        for table, model in plan.writes.items():
            if model in plan.graph.seeds:
                continue  # pipelines share the seeds, and each loads them before it reads them
            other = writers.setdefault(table, name)
            if other != name and _share_warehouse(plans[other], plan):
                raise ProjectError(
                    f"the pipelines {other} and {name} both write {table}",
                    hint="give one of the two models another target",
                    model=model,
                )
    return writers


def _tables_read(plan: Plan, on_wait: Callable[[str], None]) -> set[TableName]:
    """Return the sources in the models' SQL, and those behind the warehouse's views and macros."""
    graph = plan.graph
    tables = {table for model in graph.models for table in graph.sources(model)}
    # A warehouse that cannot be opened is reported when the pipeline's turn comes.
    with (
        suppress(RockyError),
        graph.manifest.adapter.open(read_only(plan.databases), on_wait) as warehouse,
    ):
        for inputs in read_context(plan, warehouse).inputs.values():
            tables |= {*inputs.tables, *inputs.views}
    return tables


def _declared(project: Project, name: str) -> Sequence[str]:
    declared = project.pipelines[name].depends_on
    for other in declared:
        if other not in project.pipelines:
            raise ProjectError(
                f"`pipeline.{name}.depends_on` names the unknown pipeline '{other}'",
                hint=did_you_mean(other, project.pipelines, "list only pipelines of this project"),
                file=project.file,
                key=f"pipeline.{name}.depends_on",
            )
    return declared


def _in_order(project: Project, parents: Mapping[str, set[str]]) -> list[str]:
    try:
        return build_order({name: sorted(above) for name, above in parents.items()})
    except ProjectError as cycle:
        hint = "remove one of these pipelines from another's `depends_on`, or from its SQL"
        raise ProjectError(
            f"pipeline {cycle.message}",
            hint=hint,
            file=project.file,
            key=f"pipeline.{cycle.model}.depends_on",
        ) from None


def _combined(results: list[RunResult], errors: list[RunError], held: list[Contained]) -> RunResult:
    """Return one result for several runs. Each is in the history under its own id."""

    def joined(field: str) -> tuple[Any, ...]:
        return tuple(item for result in results for item in getattr(result, field) or ())

    def total(field: str, of: Sequence[object] = results) -> Any:
        return sum(getattr(part, field) for part in of)

    status = (
        results[0].status if len({result.status for result in results}) == 1 else RunStatus.SUCCESS
    )
    if errors or any(result.status in _FAILED for result in results):
        status = RunStatus.PARTIAL_FAILURE if joined("materializations") else RunStatus.FAILURE
    drifts = [result.drift for result in results]
    savings = [result.savings for result in results if result.savings]
    return RunResult(
        status=status,
        governance=Governed.joined(result.governance for result in results),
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
        unapplied=joined("unapplied") or None,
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
