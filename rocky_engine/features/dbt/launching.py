"""Starts a run of a dbt project, in the process that dbt needs for itself."""

import json
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from rocky_engine.errors import UsageError
from rocky_engine.loaders.dbt import process
from rocky_engine.loaders.dbt.loader import config_of, folder_of
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.run.events import Emit
from rocky_engine.run.options import RunOptions, flag_of
from rocky_engine.run.result import RunResult

_OF_PARTITIONS = "pass dbt's own flags after `--`, as in `-- --event-time-start 2027-02-01`"
_OF_PLACES = dict.fromkeys(
    ("branch", "shadow"), "add an output to the dbt profile, and pass --target"
)
_ONLY_FOR_ROCKYS = {
    **dict.fromkeys(("partition", "from_partition", "latest", "missing"), _OF_PARTITIONS),
    "lookback": "set `lookback` in the model's config",
}


def run_dbt(
    pipeline: Pipeline, options: RunOptions, emit: Emit, cancel: threading.Event | None
) -> RunResult:
    hints = _OF_PLACES if config_of(pipeline).models else _OF_PLACES | _ONLY_FOR_ROCKYS
    refused = {
        flag_of(name): hint
        for name, hint in hints.items()
        if getattr(options, name) is not None and getattr(options, name) is not False
    }
    if any(word.startswith("--project-dir") for word in options.tool_arguments):
        refused["--project-dir"] = "run in that folder, or set `project_dir` on the pipeline"
    if pipeline.models_dir != pipeline.project.models_location(pipeline.name)[0]:
        refused["--models"] = "select dbt's models with --select path:DIR"
    for flag, hint in refused.items():
        raise UsageError(flag + " does not apply to a dbt project", hint=hint)
    config = pipeline.project.root / pipeline.project.file
    work = partial(_run, config, pipeline.name, options.with_absolute_paths())
    return process.call(work, folder_of(pipeline), emit, cancel)


def tool_arguments(options: RunOptions) -> tuple[str, ...]:
    """Return the flags by which dbt parses the project as these options ask."""
    if options.variables and "--vars" in options.tool_arguments:
        raise UsageError("--var and --vars cannot be combined", hint="keep one")
    variables = {name: _typed(text) for name, text in options.variables.items()}
    return (
        *(("--target", options.target) if options.target else ()),
        *(("--vars", json.dumps(variables)) if variables else ()),
        *options.tool_arguments,
    )


def _typed(text: str) -> object:
    """Return `false`, `7` or `["a"]` as the value that it spells. Other text stays text."""
    with suppress(ValueError):
        if (value := json.loads(text)) is not None and not isinstance(value, str | float):
            return value
    return text


def _run(config: Path, name: str, options: RunOptions, send: process.Send) -> RunResult:
    from rocky_engine.features.dbt.run import run_here
    from rocky_engine.loaders.project import load_project

    return run_here(load_project(config).pipeline(name), options, send)
