"""Saves what a run was asked to do, and asks it again: for `--resume` and for plans."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rocky_engine.errors import RunRefused
from rocky_engine.project.files import label
from rocky_engine.project.project import Pipeline, Project
from rocky_engine.run.options import RunOptions
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import ModelStatus, Request
from rocky_engine.state.store import read_store

# These belong to the process that asks, not to the work.
_OF_THE_CALLER = {"state_path", "caller", "idempotency_key", "resumed_from", "count_view_rows"}
_OPTIONS = TypeAdapter(RunOptions)


def capture(pipeline: Pipeline, options: RunOptions) -> Request:
    project = pipeline.project
    saved = _OPTIONS.dump_python(
        options, mode="json", exclude=_OF_THE_CALLER, exclude_defaults=True
    )
    for name in saved.keys() & {"defer_to_state", "defer_database"}:
        saved[name] = str(Path(saved[name]).absolute())
    location = (pipeline.models_dir, pipeline.models_pattern)
    is_own = location == project.models_location(pipeline.name)
    models_dir = None if is_own else label(pipeline.models_dir, project.root)
    return Request(pipeline=pipeline.name, models_dir=models_dir, options=saved)


def restore(project: Project, request: Request, **own: Any) -> tuple[Pipeline, RunOptions]:
    """`own` are the caller's options, `state_path` among them."""
    models_dir = project.root / request.models_dir if request.models_dir else None
    options = _OPTIONS.validate_python(request.options | own)
    return project.pipeline(request.pipeline, models_dir), options


def pinned(
    options: RunOptions, models: tuple[str, ...], partitions: dict[str, tuple[str, ...]]
) -> RunOptions:
    """The same options, with the selection and the partitions spelled out."""
    return replace(
        options,
        models=models,
        select=(),
        exclude=() if models else ("*",),
        defer_to_state=options.defer_to_state if options.defer else None,
        defer_run_id=options.defer_run_id if options.defer else None,
        partitions_by_model=partitions,
    )


def resume(
    project: Project, run_id: str | None, pipeline: str | None, **own: Any
) -> tuple[Pipeline, RunOptions]:
    """What is left of a run. With no id, of the newest one."""
    with read_store(own["state_path"]) as store:
        ledger = Ledger(store)
        named = ledger.runs_named(run_id) if run_id else [ledger.newest_attempt(pipeline)]
        run = next((each for each in named if each and run_id in (None, each.run_id)), None)
        if run is None or run.request is None:
            raise RunRefused(
                f"the state store {store.path} holds no run {run_id or ''}".rstrip() + " to resume",
                hint="`rocky history` lists the runs",
            )
        executions = ledger.executions_of(run.run_id)
    chosen, options = restore(project, run.request, **own, resumed_from=run.run_id)
    done = {
        each.model_name
        for each in executions
        if each.status is not ModelStatus.FAILED and not any(c.blocks for c in each.checks)
    }
    written = {
        (e.model_name, key) for e in executions for batch in e.partitions for key in batch.keys
    }
    left = tuple(name for name in options.models if name not in done)
    partitions = {
        name: tuple(key for key in keys if (name, key) not in written)
        for name, keys in options.partitions_by_model.items()
        if name in left
    }
    # A full refresh of only the partitions left over would drop the ones that were written.
    if options.full_refresh:
        partitions = {name: options.partitions_by_model[name] for name in partitions}
    options = replace(options, built_elsewhere=options.built_elsewhere | done)
    return chosen, pinned(options, left, partitions)
