"""What `rocky run` means: one pipeline, all of them, copies and then models, or a resumed run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rocky_engine.errors import UsageError
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.graph import Graph
from rocky_engine.run.options import RunOptions, flag_of
from rocky_engine.run.result import RunResult
from rocky_engine.state.address import StoreAddress

_SELECTING = ("models", "select", "exclude")
_FREE_ON_RESUME = ("pipeline", "parallel", "dry_run", "filter", "show_offending_rows")
_OF_ONE_PIPELINE = ("defer", *_SELECTING, "dry_run", "pipeline", "models_dir", "all")
# In another pipeline's SQL a model is a source, which a redirected run does not redirect.
_REDIRECTING = ("target", "branch", "shadow")


@dataclass(frozen=True, kw_only=True)
class RunCommand:
    """The flags that choose the runs, and the `options` that each of those runs gets."""

    pipeline: str | None
    models_dir: Path | None
    dag: bool
    with_models: bool  # --all
    no_prune: bool
    resume_id: str | None
    resume_latest: bool
    options: Mapping[str, Any]  # fields of `RunOptions`

    def __post_init__(self) -> None:
        given = self.given_options | _given(
            pipeline=self.pipeline,
            models_dir=self.models_dir,
            dag=self.dag,
            all=self.with_models,
            no_prune=self.no_prune,
            resume_latest=self.resume_id is not None and self.resume_latest,
        )
        if self.resumes:
            _refuse_with("--resume", [name for name in given if name not in _FREE_ON_RESUME])
        if self.dag:
            _refuse_with("--dag", [n for n in (*_OF_ONE_PIPELINE, *_REDIRECTING) if n in given])
        elif self.with_models:
            _refuse_with("--all", self.selecting_flags)

    @property
    def resumes(self) -> bool:
        return self.resume_id is not None or self.resume_latest

    @property
    def given_options(self) -> dict[str, Any]:
        return _given(**self.options)

    @property
    def selecting_flags(self) -> list[str]:
        return [name for name in _SELECTING if name in self.given_options]


def dispatch(
    project: Project,
    asked: RunCommand,
    store_of: Callable[[str | None], StoreAddress],
    execute: Callable[[Pipeline | Graph, RunOptions], RunResult],
    on_notice: Callable[[str], None],
) -> RunResult:
    """Carry the command out and return its result. `execute` makes each run, as `runs.run` does."""
    # Each way to run is imported where it is used, since a dbt project needs none of them here.
    if asked.resumes:
        from rocky_engine.features.running.resume import resume

        # Clients repeat the filter, and the run has its own.
        own = {name: value for name, value in asked.given_options.items() if name != "filter"}
        store = store_of(asked.pipeline)
        return execute(*resume(project, asked.resume_id, asked.pipeline, store, **own))

    def options_for(chosen: Pipeline, *, of_several: bool) -> RunOptions:
        own = dict(asked.options)
        if asked.no_prune and chosen.replication:
            own["skip_unchanged"] = False
        if of_several and not chosen.replication:
            own["filter"] = None
        if of_several and chosen.is_dbt:
            # The other pipelines are production's, whatever the profile's default is.
            given = replace(chosen, tool_arguments=tuple(own.get("tool_arguments", ())))
            own["tool_arguments"] = given.in_production.tool_arguments
        elif of_several and project.dbt_folders:
            own["tool_arguments"] = ()
        return RunOptions(state_path=store_of(chosen.name), dag=of_several, **own)

    options_for_each = partial(options_for, of_several=True)
    if asked.dag:
        from rocky_engine.features.running.pipelines import run_all

        return run_all(project, options_for_each, execute, on_notice)

    name, models_dir, selects = asked.pipeline, asked.models_dir, bool(asked.selecting_flags)
    # The one declared pipeline needs no name. But a model that is named is likelier one of SQL.
    sole = project.only_replication if len(project.config.pipeline) == 1 else None
    if selects and sole and not name:
        name = project.pipeline(None, models_dir).name
    if "filter" in asked.given_options and not (name or models_dir):
        name = project.only_replication
    if asked.with_models or (models_dir and (name or sole) in project.replications and not selects):
        from rocky_engine.features.running.pipelines import run_then_models

        copies = project.pipeline(name or project.only_replication)
        copies.require_replication("--all")
        models = project.pipeline(copies.name, models_dir or project.default_models)
        return run_then_models(copies, models, options_for_each, execute, on_notice)
    chosen = project.pipeline_to_run(name, models_dir)
    return execute(chosen, options_for(chosen, of_several=False))


def _given(**flags: Any) -> dict[str, Any]:
    """Return the flags that were typed. 0 and "" were; None, False and an empty one were not."""
    return {
        name: value
        for name, value in flags.items()
        if value is not None and value is not False and value not in ((), {})
    }


def _refuse_with(flag: str, others: list[str]) -> None:
    if others:
        raise UsageError(f"{flag} and {flag_of(others[0])} cannot be combined", hint="keep one")
