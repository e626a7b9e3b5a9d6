"""`rocky state retention sweep` and `rocky compact` as Dagster jobs."""

from collections.abc import Iterable

import dagster as dg

from rocky_dagster.errors import as_definition_error, as_failure
from rocky_dagster.markdown import as_code
from rocky_dagster.project import RockyProject, named
from rocky_engine import api

_COUNTS = {
    f"{domain}_{fate}" for domain in ("runs", "lineage", "audit") for fate in ("deleted", "kept")
}


def rocky_sweep_schedule(
    project: RockyProject,
    *,
    cron: str = "45 0 * * *",
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Apply `[state.retention]` to the project's store at `cron`, in UTC.

    The schedule brings its job, `rocky_PIPELINE_sweep`, which can also be launched by hand.
    """
    description = "Deletes the history that [state.retention] no longer keeps."

    @dg.op(name=named(project, "sweep_history"), description=description)
    def sweep(context: dg.OpExecutionContext) -> dg.Output[None]:
        with as_failure():
            report = api.sweep_store(
                project.state_path, project._deployed.reload().project.config.state
            )
        context.log.info(report.message or f"Deleted {report.runs_deleted} runs")
        counts = report.model_dump(include=_COUNTS)
        return dg.Output(None, metadata={f"rocky/{name}": n for name, n in counts.items()})

    return _schedule_of(sweep, named(project, "sweep"), cron, default_status)


def rocky_compaction_schedule(
    project: RockyProject,
    *,
    apply: bool = False,
    target_size: str = api.DEFAULT_TARGET_SIZE,
    cron: str = "30 1 * * 0",
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Plan the compaction of the tables in the pipeline's catalogs at `cron`, in UTC.

    No table is touched unless `apply` is set: here, or for one run in the launchpad of the job
    `rocky_PIPELINE_compaction`. The run's metadata has the plan's id, for `rocky compact apply`.

    Example::

        dg.Definitions(schedules=[rocky_compaction_schedule(project, apply=True)])
    """
    if project.target:
        raise dg.DagsterInvalidDefinitionError(
            f"compaction works on production's tables, and this project writes to the target "
            f"'{project.target}'; leave the schedule out of this deployment"
        )
    with as_definition_error():
        api.parse_megabytes(target_size)
    description = "Plans the compaction of the tables, and applies it if told to."
    switch = dg.Field(bool, default_value=apply, description="Carry the plan out.")

    @dg.op(name=named(project, "compact"), description=description, config_schema={"apply": switch})
    def compact(context: dg.OpExecutionContext) -> dg.Output[None]:
        with as_failure():
            pipeline = project._deployed.reload()
            planned = api.plan_compaction(
                pipeline.project, pipeline=pipeline, target_size=target_size
            )
            for warning in planned.warnings or ():
                context.log.warning(warning)
            plan_id, applies = str(planned.plan_id), context.op_config["apply"]
            metadata = {
                "rocky/plan_id": dg.MetadataValue.text(plan_id),
                "rocky/applied": dg.MetadataValue.bool(False),
                "rocky/plan": _lines(planned.effects or (step.sql for step in planned.statements)),
            }
            if not applies:
                context.log.info(f"To carry it out: rocky compact apply {plan_id}")
                return dg.Output(None, metadata=metadata)
            plan = api.read_plan(pipeline.project, plan_id, api.CompactPlan)
            report = api.apply_plan(
                pipeline.project, plan, context.log.info, lambda _: project.state_path
            )
        outcomes = [f"{step.table}: {step.error or step.result}" for step in report.statements]
        metadata["rocky/outcome"] = _lines(outcomes)
        if not report.success:
            raise dg.Failure(report.error, metadata)
        return dg.Output(None, metadata=metadata | {"rocky/applied": dg.MetadataValue.bool(True)})

    return _schedule_of(compact, named(project, "compaction"), cron, default_status)


def _lines(lines: Iterable[str]) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(as_code("\n".join(lines)))


def _schedule_of(
    op: dg.OpDefinition, job_name: str, cron: str, default_status: dg.DefaultScheduleStatus
) -> dg.ScheduleDefinition:
    """Return a schedule that brings its own job, of one op."""

    @dg.job(name=job_name, description=op.description)
    def job() -> None:
        op()

    return dg.ScheduleDefinition(
        name=f"{job_name}_schedule",
        description=op.description,
        job=job,
        cron_schedule=cron,
        execution_timezone="UTC",
        default_status=default_status,
    )
