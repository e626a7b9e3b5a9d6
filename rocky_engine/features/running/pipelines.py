"""Several pipelines in one command: `rocky run --dag` and `--all`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from rocky_engine.adapters.databases import read_only
from rocky_engine.errors import FailureKind, ProjectError, RockyError, WarehouseError, did_you_mean
from rocky_engine.features.running.combined import FAILED, combine
from rocky_engine.features.running.planning import plan_for
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.model.graph import Graph, build_order
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.context import read_context
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.result import (
    Contained,
    RunError,
    RunResult,
)
from rocky_engine.sql.names import TableName


def run_all(
    project: Project,
    options_for: Callable[[Pipeline], RunOptions],
    execute: Callable[[Graph, RunOptions], RunResult],
    on_wait: Callable[[str], None],
) -> RunResult:
    """A pipeline that fails holds back those that depend on it, and no others."""
    pipelines = {name: discovered(project.pipeline(name), on_wait) for name in project.pipelines}
    plans = {name: plan_for(one, options_for(one)) for name, one in pipelines.items()}
    graphs = {name: plan.graph for name, plan in plans.items()}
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
            hint = f"fix the pipeline {', '.join(blockers)} and run again"
            held += [
                Contained(model=m, blocked_by=blockers, unblock_hint=hint)
                for m in graphs[name].stored
            ]
            continue
        try:
            results.append(execute(graphs[name], plans[name].options))
        except RockyError as error:
            refusal = refusal or error
            failed.add(name)
            errors.append(_refusal(name, error))
            continue
        if results[-1].interrupted:
            break
        if results[-1].status in FAILED:
            failed.add(name)
    if refusal and not results:
        raise refusal
    return combine(results, errors, held)


def run_then_models(
    replication: Pipeline,
    models: Pipeline,
    options_for: Callable[[Pipeline], RunOptions],
    execute: Callable[[Graph, RunOptions], RunResult],
    on_notice: Callable[[str], None],
) -> RunResult:
    """`--all`: the copies and then, unless one failed, the models."""
    options = options_for(models)
    # A model that does not compile should stop the run before it has copied anything.
    replication = discovered(replication, on_notice, remember=not options.dry_run)
    plans = {one.name: plan_for(one, options_for(one)) for one in (replication, models)}
    _writers(plans)
    waiting = plans[models.name].selected
    if options.dry_run:
        on_notice("warning: the models are judged against the copies as they are now")
    options = _reading_own_copies(plans[replication.name], plans[models.name])
    copied = execute(plans[replication.name].graph, options_for(replication))
    if copied.interrupted or copied.status in FAILED:
        hint = f"fix the pipeline {replication.name} and run again"
        held = [
            Contained(model=m, blocked_by=(replication.name,), unblock_hint=hint) for m in waiting
        ]
        return combine([copied], [], held)
    try:
        return combine([copied, execute(plans[models.name].graph, options)], [], [])
    except RockyError as error:
        return combine([copied], [_refusal(models.name, error)], [])


def _reading_own_copies(copying: Plan, building: Plan) -> RunOptions:
    """The models' options. Where the copies are redirected, the models read them there."""
    options = building.options
    if (
        options.dry_run
        or copying.graph.manifest.adapter.storage != building.graph.manifest.adapter.storage
    ):
        return options
    specs = ((copying.graph.models[name].spec, table) for table, name in copying.writes.items())
    moved = ((spec.target, table) for spec, table in specs if spec.follows and spec.target != table)
    return replace(options, copies=tuple((old.parts, new.parts) for old, new in moved))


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
            if (
                other != name
                and plans[other].graph.manifest.adapter.storage
                == plan.graph.manifest.adapter.storage
            ):
                raise ProjectError(
                    f"the pipelines {other} and {name} both write {table}",
                    hint="give one of the two models another target",
                    model=model,
                )
    return writers


def _tables_read(plan: Plan, on_wait: Callable[[str], None]) -> set[TableName]:
    """Those in the SQL, and those behind the warehouse's views and macros."""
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
            )
    return declared


def _in_order(project: Project, parents: Mapping[str, set[str]]) -> list[str]:
    try:
        return build_order({name: sorted(above) for name, above in parents.items()})
    except ProjectError as cycle:
        hint = "remove one of these pipelines from another's `depends_on`, or from its SQL"
        raise ProjectError(f"pipeline {cycle.message}", hint=hint, file=project.file) from None
