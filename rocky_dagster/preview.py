"""A job that builds models somewhere other than production, and leaves the assets as they are."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import dagster as dg
from pydantic import Field

from rocky_dagster.context import caller
from rocky_dagster.errors import as_definition_error, as_failure, run_failure
from rocky_dagster.project import RockyProject, named
from rocky_dagster.resource import RockyResource
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

STEP = "preview"
_DEFAULT_BRANCH = "preview"
_DBT_TARGET = "dev"


class PreviewConfig(dg.Config):
    models: list[str] = Field([], description="The models to build.")
    select: list[str] = Field(
        [], description="As `rocky run --select`. With no models either: state:modified."
    )
    target: str | None = Field(None, description="A [targets.NAME] to write to.")
    branch: str | None = Field(None, description="A branch to write to. It is created if need be.")


def rocky_preview_job(
    project: RockyProject,
    *,
    target: str | None = None,
    branch: str | None = None,
    translator: RockyTranslator | None = None,
    name: str | None = None,
    resource_key: str | None = None,
) -> dg.JobDefinition:
    """A job that builds models into a target or a branch, reading their upstreams from production.

    It selects no assets and logs only observations, so no asset or check changes its status. A
    run's config names the `models`, and may name another `target` or `branch`. With neither here
    nor there, it writes to the project's target, or else to the branch `preview`. A dbt project
    has no branches, and uses its profile's output `dev` instead.

    Example::

        preview = rocky_preview_job(project, target="dev")
    """
    if target is not None and branch is not None:
        raise dg.DagsterInvalidDefinitionError("give a preview a target or a branch, not both")
    if target is None and branch is None:
        target = project.target or (_DBT_TARGET if project._deployed.dbt_targets else None)
        branch = None if target else _DEFAULT_BRANCH
    with as_definition_error():
        project._deployed.check_preview_destination(target, branch)
    name, resource_key = name or named(project, "preview"), resource_key or project.name

    @dg.op(name=f"{name}_build", required_resource_keys={resource_key})
    def build(context: dg.OpExecutionContext, config: PreviewConfig) -> None:
        rocky = getattr(context.resources, resource_key)
        is_chosen = config.target is not None or config.branch is not None
        with as_failure():
            if is_chosen and project._deployed.dbt_targets:
                project._deployed.check_preview_destination(config.target, config.branch)
            pipeline = project._deployed.reload()
            options = deferring_options(project, rocky, caller(context))
            graph, options = api.prepare_deferred_build(
                pipeline,
                replace(options, models=tuple(config.models), select=tuple(config.select)),
                target=config.target if is_chosen else target,
                branch=config.branch if is_chosen else branch,
                on_wait=context.log.info,
            )
            with closing(api.stream(graph, options)) as happenings:
                _follow(context, happenings, project, translator, options)

    @dg.job(name=name, description="Builds models beside production, reading its tables.")
    def job() -> None:
        # The alias gives every preview job the same config, and op names must be unique.
        build.alias(STEP)()

    return job


def can_preview(project: RockyProject) -> bool:
    """Return whether a preview that names no place has one to write to."""
    deployed = project._deployed
    if not deployed.dbt_targets:
        return project._graph.manifest.has_user_sql
    return bool(project.target) or _DBT_TARGET in deployed.development_outputs


def deferring_options(
    project: RockyProject, rocky: RockyResource, asker: api.Caller
) -> api.RunOptions:
    """Return the resource's options, as they are with `defer` on."""
    if rocky.project._identity != project._identity:
        raise dg.Failure(
            f"this is defined for {project._identity}, but the resource runs "
            f"{rocky.project._identity}; give both the same RockyProject, or set `resource_key`"
        )
    return rocky.model_copy(update={"defer": True})._run_options(asker, ())


def _follow(
    context: dg.OpExecutionContext,
    happenings: Iterator[api.Event],
    project: RockyProject,
    translator: RockyTranslator | None,
    options: api.RunOptions,
) -> None:
    place = f"target {options.target}" if options.target else f"branch {options.branch}"
    assets, run_id = set(project._graph.stored), ""
    for event in happenings:
        match event:
            case api.Notice(message, is_warning):
                (context.log.warning if is_warning else context.log.info)(
                    api.for_launchpad(message)
                )
            case api.RunStarted():
                run_id = event.run_id
                context.log.info(f"Rocky run {run_id}: {len(event.models)} to build in {place}")
            case api.ModelFinished(execution) if execution.model_name in assets:
                key = project._specs(translator).key(execution.model_name)
                context.log_event(_observation(key, execution, run_id, place))
            case api.ModelFinished(execution):
                context.log.info(
                    f"model {execution.model_name}, which is no asset yet: {execution.status} "
                    f"in {execution.table}"
                )
            case api.RunFinished(result) if result.failures or result.interrupted:
                raise run_failure(result)


def _observation(
    key: dg.AssetKey, execution: api.Execution, run_id: str, place: str
) -> dg.AssetObservation:
    """Return the note that an asset was previewed.

    Its metadata has names of its own, or the UI would show and plot it as production's.
    """
    texts = {
        "place": place,
        "status": execution.status.value,
        "reason": execution.reason,
        "table": str(execution.table),
        "run_id": run_id,
        "error": execution.error,
    }
    checks = {check.name: "passed" if check.passed else "failed" for check in execution.checks}
    documents = {
        "checks": checks,
        "deferred": {read.upstream: read.table for read in execution.deferred},
    }
    numbers = {"row_count": execution.row_count, "duration_ms": execution.duration_ms}
    values = {
        **{name: dg.MetadataValue.text(text) for name, text in texts.items() if text},
        **{name: dg.MetadataValue.json(data) for name, data in documents.items() if data},
        **{name: dg.MetadataValue.int(n) for name, n in numbers.items() if n is not None},
    }
    metadata = {f"rocky/preview_{name}": value for name, value in values.items()}
    return dg.AssetObservation(key, f"Previewed in {place}: {execution.status}", metadata)
