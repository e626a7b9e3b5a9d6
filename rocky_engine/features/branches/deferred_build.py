"""Turns a run's options into those of a deferred build that cannot write production."""

from collections.abc import Callable
from dataclasses import replace

from rocky_engine.errors import UsageError
from rocky_engine.features.branches.dropping import refuse_production_schema
from rocky_engine.features.branches.manage import ensure_branch
from rocky_engine.features.running.planning import compile_for
from rocky_engine.loaders.load import bare_manifest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.model.graph import Graph
from rocky_engine.placement.destination import redirection_for
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import make_plan
from rocky_engine.state.branches import branch_schema


def check_preview_destination(
    pipeline: Pipeline, *, target: str | None, branch: str | None
) -> None:
    """Refuse a target that the project lacks, or a name that no branch can have."""
    redirection_for(bare_manifest(pipeline), target)
    if branch is not None:
        branch_schema(branch)


def prepare_deferred_build(
    pipeline: Pipeline,
    options: RunOptions,
    *,
    target: str | None,
    branch: str | None,
    on_wait: Callable[[str], None],
) -> tuple[Graph, RunOptions]:
    """Return the graph and options of a deferred build. A branch that is new is created.

    With no selection, it builds what differs from production. Planning refuses a target or branch
    whose tables would be production's or a source's.
    """
    if not target and not branch:
        raise UsageError("a preview has nowhere to write", hint="name a target or a branch")
    select = options.select or (() if options.models else ("state:modified",))
    state = options.defer_to_state
    if any("state:" in selector for selector in select) and not options.defer_to:
        state = state or options.state_path
    options = replace(
        options, target=target, branch=branch, select=select, defer=True, defer_to_state=state
    )
    graph = compile_for(discovered(pipeline, on_wait), options)
    if branch is None:
        return graph, options
    # A preview that is refused should leave no branch behind.
    make_plan(graph, options)
    refuse_production_schema(pipeline.project, branch_schema(branch))
    known, _ = ensure_branch(options.state_path, branch, "Made for a preview")
    return graph, replace(options, branch=known.name)
