"""Starts a run of a dbt project, in the process that dbt needs for itself."""

import json
import threading
from functools import partial
from pathlib import Path

from rocky_engine.errors import UsageError
from rocky_engine.loaders.dbt import process
from rocky_engine.loaders.dbt.loader import folder_of
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.run.events import Emit
from rocky_engine.run.options import RunOptions, flag_of
from rocky_engine.run.result import RunResult

_OF_PARTITIONS = "pass dbt's own flags after `--`, as in `-- --event-time-start 2027-02-01`"
_OF_PLACES = "add an output to the dbt profile, and pass --target"
_NOT_FOR_DBT = {
    **dict.fromkeys(("branch", "shadow"), _OF_PLACES),
    **dict.fromkeys(("partition", "from_partition", "latest", "missing"), _OF_PARTITIONS),
    "lookback": "set `lookback` in the model's config",
}


def run_dbt(
    pipeline: Pipeline, options: RunOptions, emit: Emit, cancel: threading.Event | None
) -> RunResult:
    for name, hint in _NOT_FOR_DBT.items():
        if getattr(options, name) not in (None, False):
            raise UsageError(f"{flag_of(name)} does not apply to a dbt project", hint=hint)
    config = pipeline.project.root / pipeline.project.file
    work = partial(_run, config, pipeline.name, options.with_absolute_paths())
    return process.call(work, folder_of(pipeline), emit, cancel)


def tool_arguments(options: RunOptions) -> tuple[str, ...]:
    """Return the flags by which dbt parses the project as these options ask."""
    if options.variables and "--vars" in options.tool_arguments:
        raise UsageError("--var and --vars cannot be combined", hint="keep one")
    return (
        *(("--target", options.target) if options.target else ()),
        *(("--vars", json.dumps(options.variables)) if options.variables else ()),
        *options.tool_arguments,
    )


def _run(config: Path, name: str, options: RunOptions, send: process.Send) -> RunResult:
    from rocky_engine.features.dbt.run import run_here
    from rocky_engine.loaders.project import load_project

    return run_here(load_project(config).pipeline(name), options, send)
