"""`rocky preview create`: build what differs from a git ref into a branch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from rocky_engine.documents import Document
from rocky_engine.features.branches.changes import (
    ChangedModel,
    changed_models,
    compile_at,
    removed_models,
)
from rocky_engine.features.branches.contents import read_ledger, tables_in
from rocky_engine.features.branches.dropping import drop, refuse_production_schema
from rocky_engine.features.branches.git import Repository
from rocky_engine.features.branches.homes import OnWait, home_of, writing
from rocky_engine.features.branches.manage import ensure_branch
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.discovery import discovered
from rocky_engine.model.graph import Graph
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.planner import make_plan
from rocky_engine.run.result import RunResult
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.branches import Branch, branch_schema


@dataclass(frozen=True, kw_only=True)
class PreviewOptions:
    state_path: StoreAddress
    name: str
    base: str
    variables: Mapping[str, str] = field(default_factory=dict)
    defer_to_state: StoreAddress | None = None
    defer_database: Path | None = None


class PreviewCreated(Document):
    command: str = "preview create"
    branch: str
    schema_name: str
    branch_created: bool
    base_ref: str
    base_commit: str
    models: tuple[ChangedModel, ...]
    removed_models: tuple[str, ...]
    warnings: tuple[str, ...] | None
    run: RunResult


def create_preview(
    pipeline: Pipeline,
    options: PreviewOptions,
    run: Callable[[Graph, RunOptions], RunResult],
    on_wait: OnWait,
) -> PreviewCreated:
    """`run` is `runs.run`, or a caller's way of following it."""
    schema = branch_schema(options.name)
    repository = Repository(pipeline.project.root)
    commit = repository.commit(options.base)
    head = compile_pipeline(discovered(pipeline, on_wait), options.variables)
    base = compile_at(repository, commit, options.base, pipeline, options.variables)
    changed = changed_models(base, head)
    run_options = RunOptions(
        state_path=options.state_path,
        branch=options.name,
        models=tuple(change.model for change in changed),
        # A run of no models is still recorded, so that an earlier one is not the branch's last.
        exclude=("*",) if head.stored and not changed else (),
        variables=options.variables,
        defer=True,
        defer_to_state=options.defer_to_state,
        defer_database=options.defer_database,
    )
    # What can be refused without the warehouse is refused while the last preview is still whole.
    make_plan(head, run_options)
    refuse_production_schema(pipeline.project, schema)

    description = "Made by `rocky preview create`"
    branch, is_new = ensure_branch(options.state_path, options.name, description)
    _drop_earlier_builds(pipeline, options.state_path, branch, on_wait)
    absent = f"{options.base} has no pipeline {pipeline.name} here, so every model is new"
    return PreviewCreated(
        branch=branch.name,
        schema_name=branch_schema(branch.name),
        branch_created=is_new,
        base_ref=options.base,
        base_commit=commit,
        models=changed,
        removed_models=removed_models(base, head),
        warnings=None if base else (absent,),
        run=run(head, replace(run_options, branch=branch.name)),
    )


def _drop_earlier_builds(
    pipeline: Pipeline, state_path: StoreAddress, branch: Branch, on_wait: OnWait
) -> None:
    """Otherwise a reverted model would still be compared, and an incremental one keep its rows."""
    home, cancel = home_of([pipeline], branch, state_path), Event()
    with writing([home], state_path, on_wait, cancel) as [(_, warehouse)]:
        with read_ledger(state_path) as ledger:
            tables = tables_in(warehouse, home, ledger)
        drop(warehouse, [table for table in tables if table.is_model_of(pipeline)], cancel)
