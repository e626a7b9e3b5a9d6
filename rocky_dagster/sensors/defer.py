"""The sensor that builds edited models against production."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import dagster as dg

from rocky_dagster.errors import as_definition_error
from rocky_dagster.preview import STEP, deferring_options, rocky_preview_job
from rocky_dagster.project import RockyProject, named
from rocky_dagster.sensors.ticks import asset_graph, listed, read_cursor, requestable, stages
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


def rocky_defer_sensor(
    project: RockyProject,
    *,
    defer_to_state: str | PathLike[str] | api.PostgresUrl | None = None,
    include_children: bool = False,
    target: str | None = None,
    branch: str | None = None,
    job: dg.JobDefinition | str | None = None,
    translator: RockyTranslator | None = None,
    name: str | None = None,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
    minimum_interval_seconds: int = 30,
    resource_key: str | None = None,
) -> dg.SensorDefinition:
    """Request a deferred build of the models whose definition differs from production's.

    Where the project has a `target`, that is a run of its assets. Otherwise, or if you name a
    `target`, `branch` or `job` here, it is a run of a preview job. Neither writes production.

    Args:
        defer_to_state: Production's store, a path or a URL. Default: the resource's, else the
            project's own.
        include_children: Also build everything below the edited models.
        job: A `rocky_preview_job`, or the name of one. Default: a job of the sensor's own.

    Example::

        rocky_defer_sensor(project, branch="edits", include_children=True)
    """
    name, resource_key = name or named(project, "defer_sensor"), resource_key or project.name
    with as_definition_error():
        production = project._store(defer_to_state) if defer_to_state else None
    is_redirected = target is not None or branch is not None
    if job is not None and is_redirected:
        raise dg.DagsterInvalidDefinitionError(
            "give `target` or `branch` to the rocky_preview_job, not to the sensor that has a `job`"
        )
    if job is None and (is_redirected or not project.target):
        job = rocky_preview_job(
            project,
            target=target,
            branch=branch,
            translator=translator,
            name=f"{name}_preview",
            resource_key=resource_key,
        )

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            return request(context)
        except api.RockyError as error:
            return dg.SensorResult(
                skip_reason=f"Nothing is requested: {api.for_launchpad(error.text)}"
            )

    def request(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        options = deferring_options(project, getattr(context.resources, resource_key), api.Caller())
        state = production or options.defer_to_state or project.state_path
        graph = api.compile(project._deployed.reload(), options.variables)
        earlier, run_id = read_cursor(context, api.EditsCursor), options.defer_run_id
        edits = api.find_edits(graph, state, run_id, children=include_children, cursor=earlier)
        models, cursor = list(edits.models), edits.cursor.model_dump_json()
        # Between two of its steps, the models of the later ones are not recorded yet.
        run_id = edits.production_dagster_run
        if run_id and (run := context.instance.get_run_by_id(run_id)) and not run.is_finished:
            return dg.SensorResult(skip_reason=f"Waiting for production's run {run_id}.")
        if not models:
            return dg.SensorResult(skip_reason="No model differs from production.", cursor=cursor)
        if edits.were_requested:
            reason = f"Already requested: {listed(models)}."
            return dg.SensorResult(skip_reason=reason, cursor=cursor)

        settings: dict[str, Any] = {"defer": True, "defer_to_state": str(state)}
        if isinstance(state, api.PostgresUrl) and state is options.defer_to_state:
            # The run's resource has it too, and with the password that this text lacks.
            del settings["defer_to_state"]
        if edits.needs_full_refresh:
            settings["full_refresh"] = True
        if job is None:
            settings["expected_target"] = project.target
        config: dict[str, Any] = {"resources": {resource_key: {"config": settings}}}
        if job is None:
            requests = _asset_runs(context, project, translator, graph, models, config)
        else:
            config["ops"] = {STEP: {"config": {"models": models}}}
            requests = [dg.RunRequest(run_config=config)]
        return dg.SensorResult(requests, cursor=cursor)

    return dg.SensorDefinition(
        name,
        evaluation_fn=evaluate,
        job=None if isinstance(job, str) else job,
        job_name=job if isinstance(job, str) else None,
        asset_selection=dg.AssetSelection.all() if job is None else None,
        required_resource_keys={resource_key},
        default_status=default_status,
        minimum_interval_seconds=minimum_interval_seconds,
        description="Builds the models that differ from production's, deferring to its tables.",
    )


def _asset_runs(
    context: dg.SensorEvaluationContext,
    project: RockyProject,
    translator: RockyTranslator | None,
    graph: api.Graph,
    models: list[str],
    config: Mapping[str, Any],
) -> list[dg.RunRequest]:
    if stale := project._outline.misplaced(graph, models):
        raise api.RockyError(
            f"the graph has changed at {listed(stale)} since the definitions loaded",
            hint="reload the code location, and the build follows",
        )
    assets, specs = asset_graph(context), project._specs(translator)
    names = {specs.key(name): name for name in models}
    requests: list[dg.RunRequest] = []
    built: set[dg.AssetKey] = set()
    for stage in stages(assets, requestable(assets, names)):
        # A run defers every parent that it does not build, so it would not read that one's edit.
        keys: set[dg.AssetKey] = set()
        for key in stage.keys:
            if names.keys() & assets.get(key).parent_keys <= keys | {key}:
                keys.add(key)
        if keys:
            is_partitioned = any(assets.get(key).partitions_def for key in keys)
            partition = stage.partition_key if is_partitioned else None
            requests.append(
                dg.RunRequest(
                    run_config=config, asset_selection=sorted(keys), partition_key=partition
                )
            )
        built |= keys
    if left_out := [name for key, name in names.items() if key not in built]:
        problem = api.RockyError(
            f"no asset run can build {listed(left_out)} with the other edits: one run holds one "
            "partitioning, and only assets of this code location",
            hint="the preview job builds them all in one run",
        )
        if not requests:
            raise problem
        context.log.warning(str(problem))
    return requests
