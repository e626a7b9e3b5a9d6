"""The engine's options, from the resource's and from what Dagster knows of the run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg

from rocky_dagster import context as dagster_run
from rocky_dagster.options import resolved
from rocky_dagster.project import RockyProject
from rocky_engine import api

_DEFER_OPTIONS = ("defer_to", "defer_to_state", "defer_run_id", "defer_database")


def run_options(
    project: RockyProject, given: Mapping[str, Any], caller: api.Caller, models: tuple[str, ...]
) -> api.RunOptions:
    """`given` holds the resource's fields that are set."""
    defer = given.get("defer", any(name in given for name in _DEFER_OPTIONS))
    deferring = given if defer else {}

    state = deferring.get("defer_to_state")

    def path(name: str) -> Path | None:
        return project.root / Path(deferring[name]).expanduser() if name in deferring else None

    return api.RunOptions(
        state_path=project.state_path,
        target=project.target,
        models=models,
        variables=resolved(project.vars) | given["vars"],
        skip_unchanged=given.get("skip_unchanged"),
        skip_evidence=_evidence(given.get("skip_evidence")),
        force_rebuild=given.get("force_rebuild", False),
        full_refresh=given.get("full_refresh", False),
        adopt=given.get("adopt", False),
        defer=defer,
        defer_to=deferring.get("defer_to"),
        defer_to_state=None if state is None else project._store(state),
        defer_run_id=deferring.get("defer_run_id"),
        defer_database=path("defer_database"),
        partition=given.get("partition"),
        from_partition=given.get("from_partition"),
        to_partition=given.get("to_partition"),
        missing=given.get("missing", False),
        lookback=given.get("lookback"),
        env=given.get("env"),
        parallel=given.get("parallel"),
        count_view_rows=True,
        caller=caller,
    )


def for_step(
    options: api.RunOptions, project: RockyProject, context: dg.AssetExecutionContext
) -> api.RunOptions:
    """`project` is the step's own, which may be a replication pipeline beside the resource's."""
    window = dagster_run.time_window(context)
    options = replace(options, state_path=project.state_path, time_window=window)
    if project._pipeline.replication:
        options = _for_copies(options)
    if dagster_run.CHANGE_TAG in context.run.tags:
        # The sensor saw a change by content, which a watermark might not show.
        options = replace(options, skip_evidence=api.Evidence.CONTENT)
    if options.defer:
        options = replace(options, built_elsewhere=dagster_run.parents_built_elsewhere(context))
    return options


def _for_copies(options: api.RunOptions) -> api.RunOptions:
    """What the resource says of skipping, deferring and variables is about models."""
    return api.RunOptions(
        state_path=options.state_path,
        target=options.target,
        models=options.models,
        force_rebuild=options.force_rebuild,
        full_refresh=options.full_refresh,
        adopt=options.adopt,
        parallel=options.parallel,
        count_view_rows=options.count_view_rows,
        caller=options.caller,
    )


def _evidence(name: str | None) -> api.Evidence | None:
    if name is not None and name not in list(api.Evidence):
        raise dg.Failure(f"skip_evidence is {name!r}; it must be {' or '.join(api.Evidence)}")
    return None if name is None else api.Evidence(name)
