"""`--resume`: what is left of an earlier run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rocky_engine.errors import RunRefused
from rocky_engine.features.running.planning import compile_for, outline_of, parsed_for
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.loaders.store_location import configured_url
from rocky_engine.model.graph import Graph, reachable
from rocky_engine.model.strategy import External, Strategy
from rocky_engine.run.execute.slices.builds import unapplied_only
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import Plan
from rocky_engine.run.plan.request import OPTIONS, pinned, warehouse_of
from rocky_engine.severity import FRESHNESS
from rocky_engine.state.address import StoreAddress, parse_address, with_password
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import (
    Cause,
    Decision,
    Execution,
    ModelStatus,
    Reason,
    Request,
    RunRecord,
    RunStatus,
)
from rocky_engine.state.store import Store, StoreAbsent, read_store

_LATER_EXECUTIONS = 1000
_NAMED = "--selector"


def resume(
    project: Project, run_id: str | None, pipeline: str | None, state_path: StoreAddress, **own: Any
) -> tuple[Graph, RunOptions]:
    """Return the graph and options that finish the run `run_id`, or with None, the newest run."""
    with read_store(state_path) as store:
        ledger = Ledger(store)
        run = _find(ledger, run_id, pipeline, state_path)
        assert run.request
        graph, options = restore(
            project, run.request, state_path=state_path, resumed_from=run.run_id, **own
        )
        plan = outline_of(graph, options)
        if graph.manifest.targets:
            plan = replace(plan, options=(options := _with_tests(plan, run)))
        executions = {e.model_name: e for e in ledger.executions_of(run.run_id)}
        _require_the_same_place(plan, run.request, executions)
        current = {name: e for name, e in executions.items() if _is_current(store, plan, e)}

    unfinished = [name for name in plan.selected if not _succeeded(plan, current.get(name))]
    redone = (
        set() if run.status is RunStatus.SUCCESS else reachable(unfinished, plan.graph.children)
    )
    left = tuple(name for name in plan.selected if name in redone)
    partitions = {
        name: _partitions_left(plan, name, keys, current, redone)
        for name, keys in options.partitions_by_model.items()
        if name in left
    }
    options = replace(options, built_elsewhere=options.built_elsewhere | {*plan.selected} - redone)
    options = pinned(options, left, partitions)
    return graph, options if options.tests is None else replace(options, exclude=())


def _with_tests(plan: Plan, run: RunRecord) -> RunOptions:
    """Return options that run dbt's tests again: the ledger does not show that all have passed."""
    graph, options = plan.graph, plan.options
    sources = {table for name in plan.selected for table in graph.sources(name)}
    tests = (
        test.id
        for test in graph.manifest.tool_tests
        if run.whole_pipeline
        or not {*test.reads}.isdisjoint(plan.selected)
        or (not test.reads and not sources.isdisjoint(test.sources))
    )
    # A named selector would take the place of what is left.
    words = options.tool_arguments
    kept = (
        w for at, w in enumerate(words) if not (w.startswith(_NAMED) or words[at - 1] == _NAMED)
    )
    again = tuple(tests) if options.tests is None else options.tests
    return replace(
        options, tests=() if run.status is RunStatus.SUCCESS else again, tool_arguments=tuple(kept)
    )


def restore(project: Project, request: Request, **own: Any) -> tuple[Graph, RunOptions]:
    """Return the graph and options of a saved request, with the caller's `own` options on top.

    `own` must hold `state_path`.
    """
    models_dir = project.root / request.models_dir if request.models_dir else None
    if saved := request.options.get("defer_to_state"):
        known = [own["state_path"], configured_url(project)]
        own = {"defer_to_state": with_password(parse_address(saved), known), **own}
    options = OPTIONS.validate_python(request.options | own)
    pipeline = parsed_for(project.pipeline(request.pipeline, models_dir), options)
    if request.warehouse not in (None, warehouse_of(pipeline.adapter)):
        raise elsewhere(f"on {request.warehouse}", f"on {warehouse_of(pipeline.adapter)}")
    return compile_for(discovered(pipeline), options), options


def elsewhere(then: str, now: str) -> RunRefused:
    """Return the refusal that keeps a development run or plan from going on in production."""
    return RunRefused(
        f"that work was meant to write {then}, and this would write {now}",
        hint="restore the settings and environment variables that it had, or start a new run",
    )


def finished_earlier(
    graph: Graph,
    options: RunOptions,
    attempts: Sequence[str],
    has_newer_source: Callable[[Execution], bool],
) -> dict[str, LedgerEntry]:
    """Return the models that earlier attempts at the same work finished, and must not repeat.

    Those are dbt's incremental models, which may append the same rows twice. Any other goes to the
    gate again, since a source may have been repaired. `attempts` are Dagster's runs, newest first.
    """
    if not graph.manifest.targets:
        return {}
    plan = outline_of(graph, options)
    newest: dict[str, LedgerEntry] = {}
    with suppress(StoreAbsent), read_store(options.state_path) as store:
        ledger = Ledger(store)
        for run in (run for attempt in attempts for run in ledger.runs_named(attempt)):
            for execution in ledger.executions_of(run.run_id):
                if plan.writes.get(execution.table) == execution.model_name:
                    newest.setdefault(execution.model_name, LedgerEntry(run, execution))
        newest = {n: e for n, e in newest.items() if _is_current(store, plan, e.execution)}
    executions = (entry.execution for entry in newest.values())
    done = {e.model_name for e in executions if _succeeded(plan, e) and not has_newer_source(e)}
    redone = reachable({*plan.selected} - done, plan.graph.children)
    return {
        name: newest[name]
        for name in plan.selected
        if name not in redone and _may_append_twice(graph.models[name].spec.strategy)
    }


def _may_append_twice(strategy: Strategy) -> bool:
    return isinstance(strategy, External) and strategy.materialization == "incremental"


def carried_over(entry: LedgerEntry) -> Execution:
    """Return an earlier attempt's execution as a skip, for the later attempt to report."""
    cause = Cause(
        reason=Reason.UNCHANGED, message=f"the earlier attempt {entry.run.run_id} finished it"
    )
    idle = {"duration_ms": 0, "cost_usd": 0, "saved_ms": 0, "saved_usd": 0, "rows_affected": None}
    skip = {"status": ModelStatus.SKIPPED, "decision": Decision.SKIP, "causes": (cause,)}
    slicing = unapplied_only(entry.execution.unapplied)
    return entry.execution.model_copy(update=skip | idle | {"slicing": slicing})


def _find(
    ledger: Ledger, run_id: str | None, pipeline: str | None, store: StoreAddress
) -> RunRecord:
    named = [ledger.newest_resumable(pipeline)] if run_id is None else ledger.runs_named(run_id)
    for run in named:
        if run and run.request and run_id in (None, run.run_id):
            return run
    what = "no run" if run_id is None else f"no run {run_id}"
    raise RunRefused(
        f"the state store {store} holds {what} to resume",
        hint="`rocky history --output json` lists the runs",
    )


def _require_the_same_place(
    plan: Plan, request: Request, executions: Mapping[str, Execution]
) -> None:
    """Refuse to resume in another warehouse, or with other variables in a model's target.

    An edit to the target itself is allowed, since it may be the repair.
    """
    for name in plan.selected:
        spec, then = plan.graph.models[name].spec, request.target_environments.get(name)
        if then and spec.target_environment not in ("", then):
            now = str(plan.destination.tables[name])
            raise elsewhere(f"{name} under other values of its target's variables", now)
    files = {database.identity for database in plan.destination.databases}
    for execution in executions.values() if request.warehouse is None and files else ():
        if execution.warehouse not in files:
            raise elsewhere(
                f"on {execution.warehouse}", f"on {plan.graph.manifest.adapter.database}"
            )


def _is_current(store: Store, plan: Plan, execution: Execution) -> bool:
    """Whether the model is unedited since, and no later run has built it or a parent again."""
    model = plan.graph.models.get(execution.model_name)
    if model is None:
        return False
    if model.spec.is_external:  # its logic is known only once it is rendered
        is_unedited = execution.definition_key == model.definition_key
    else:
        dialect = plan.graph.manifest.adapter.dialect.name
        is_unedited = execution.logic_key == model.logic_key(execution.table, dialect)
    return (
        is_unedited
        and not Ledger(store).was_rebuilt_after(execution)
        and not _has_newer_parent(store, plan, execution)
    )


def _has_newer_parent(store: Store, plan: Plan, execution: Execution) -> bool:
    """Return whether a parent was written since, if only in part by a build that failed."""
    ledger, statuses = Ledger(store), [ModelStatus.SUCCESS, ModelStatus.FAILED]
    return any(
        later.execution.table == plan.locate(parent)
        and (later.execution.status is ModelStatus.SUCCESS or later.execution.partitions)
        for parent in plan.graph.stored_parents(execution.model_name)
        for later in ledger.model_entries(
            parent, statuses, _LATER_EXECUTIONS, execution.finished_at
        )
    )


def _succeeded(plan: Plan, execution: Execution | None) -> bool:
    """Return whether the model was built or skipped, and is known to have passed its checks.

    A check that waited for the end of the run is not in the execution, and may have failed.
    """
    if execution is None or execution.status is ModelStatus.FAILED:
        return False
    model, checks = plan.graph.models[execution.model_name], execution.checks
    if model.spec.is_external:
        # A caller that names the tests has them run again, whichever models are left.
        tests = plan.graph.manifest.tool_checks.get(model.name, ())
        are_done = plan.options.tests is not None or {t.name for t in tests} <= {
            check.name for check in checks
        }
    else:
        are_done = sum(check.kind != FRESHNESS for check in checks) == len(model.checks)
    return are_done and not any(check.blocks for check in checks)


def _partitions_left(
    plan: Plan,
    name: str,
    keys: tuple[str, ...],
    current: Mapping[str, Execution],
    redone: set[str],
) -> tuple[str, ...]:
    """Return the partitions still to build.

    Those already written are left out only if the build broke off, and no parent is built again.
    """
    execution = current.get(name)
    broke_off = execution is not None and execution.status is ModelStatus.FAILED
    if not execution or not broke_off or not redone.isdisjoint(plan.graph.parents[name]):
        return keys
    written = {key for batch in execution.partitions for key in batch.keys}
    return tuple(key for key in keys if key not in written)
