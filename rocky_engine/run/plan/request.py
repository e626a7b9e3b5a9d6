"""Saves what a run was asked to do, and asks it again: for `--resume` and for plans."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import RunRefused
from rocky_engine.hashing import digest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.loaders.store_location import configured_url
from rocky_engine.paths import label
from rocky_engine.run.options import RunOptions
from rocky_engine.state.address import anchored, parse_address, with_password
from rocky_engine.state.records import Request

# These belong to the process that asks, not to the work.
_OF_THE_CALLER = {
    "state_path",
    "caller",
    "idempotency_key",
    "resumed_from",
    "count_view_rows",
    "expected_definitions",
    "unpublished",
    "show_offending_rows",
}
_NOT_DEFERRED: dict[str, Any] = {
    "defer": False,
    **dict.fromkeys(("defer_to", "defer_to_state", "defer_run_id", "defer_database")),
}
_OPTIONS = TypeAdapter(RunOptions)


def capture(pipeline: Pipeline, options: RunOptions) -> Request:
    project = pipeline.project
    saved = _OPTIONS.dump_python(
        options, mode="json", exclude={*_OF_THE_CALLER, "defer_to_state"}, exclude_defaults=True
    )
    if options.defer_to_state:
        saved["defer_to_state"] = str(anchored(options.defer_to_state))  # without a password
    if options.defer_database:
        saved["defer_database"] = str(options.defer_database.absolute())
    location = (pipeline.models_dir, pipeline.models_pattern)
    is_own = location == project.models_location(pipeline.name)
    models_dir = None if is_own else label(pipeline.models_dir, project.root)
    defaults = sorted((n, v) for n, v in project.config.vars.items() if n not in options.variables)
    return Request(
        pipeline=pipeline.name,
        models_dir=models_dir,
        options=saved,
        is_replication=bool(pipeline.replication),
        vars_hash=digest(defaults)[:16] if defaults and not pipeline.replication else None,
        warehouse=warehouse_of(pipeline),
    )


def warehouse_of(pipeline: Pipeline) -> str:
    """It survives a move of the project with its database."""
    if not pipeline.adapter.can(Capability.DATABASE_FILES):
        return pipeline.adapter.address
    return label(pipeline.database or Path(":memory:"), pipeline.project.root)


def restore(project: Project, request: Request, **own: Any) -> tuple[Pipeline, RunOptions]:
    """`own` are the caller's options, `state_path` among them."""
    models_dir = project.root / request.models_dir if request.models_dir else None
    if saved := request.options.get("defer_to_state"):
        known = [own["state_path"], configured_url(project)]
        own = {"defer_to_state": with_password(parse_address(saved), known), **own}
    options = _OPTIONS.validate_python(request.options | own)
    pipeline = project.pipeline(request.pipeline, models_dir)
    if request.warehouse not in (None, warehouse_of(pipeline)):
        raise elsewhere(f"on {request.warehouse}", f"on {warehouse_of(pipeline)}")
    return discovered(pipeline), options


def elsewhere(then: str, now: str) -> RunRefused:
    """A draft's run or plan must not be carried on in production."""
    return RunRefused(
        f"that work was meant to write {then}, and this would write {now}",
        hint="restore the settings and environment variables that it had, or start a new run",
    )


def pinned(
    options: RunOptions, models: tuple[str, ...], partitions: dict[str, tuple[str, ...]]
) -> RunOptions:
    """The same options, with the selection and the partitions spelled out."""
    if not options.defers:
        # With a selection, a `--defer` that had no effect would get one.
        options = replace(options, **_NOT_DEFERRED)
    return replace(
        options,
        models=models,
        select=(),
        exclude=() if models else ("*",),
        partitions_by_model=partitions,
    )
