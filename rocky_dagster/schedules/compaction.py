"""`rocky compact` as a Dagster job."""

from collections.abc import Iterable

import dagster as dg

from rocky_dagster.errors import as_definition_error, as_failure
from rocky_dagster.markdown import as_code
from rocky_dagster.naming import named
from rocky_dagster.project import RockyProject
from rocky_dagster.schedules.single_op import schedule_of
from rocky_engine import api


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
            pipeline = project._reload()
            planned = api.plan_compaction(
                pipeline.project, pipeline=pipeline, target_size=target_size
            )
            for warning in planned.warnings or ():
                context.log.warning(warning)
            plan_id, applies = str(planned.plan_id), context.op_config["apply"]
            metadata = {
                "rocky/plan_id": dg.MetadataValue.text(plan_id),
                "rocky/applied": dg.MetadataValue.bool(False),
                "rocky/plan": _lines(planned.effects or (each.sql for each in planned.statements)),
            }
            if not applies:
                context.log.info(f"To carry it out: rocky compact apply {plan_id}")
                return dg.Output(None, metadata=metadata)
            plan = api.read_plan(pipeline.project, plan_id, api.CompactPlan)
            report = api.apply_plan(
                pipeline.project, plan, context.log.info, lambda _: project.state_path
            )
        outcomes = [f"{each.table}: {each.error or each.result}" for each in report.statements]
        metadata["rocky/outcome"] = _lines(outcomes)
        if not report.success:
            raise dg.Failure(report.error, metadata)
        return dg.Output(None, metadata=metadata | {"rocky/applied": dg.MetadataValue.bool(True)})

    return schedule_of(compact, named(project, "compaction"), cron, default_status)


def _lines(lines: Iterable[str]) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(as_code("\n".join(lines)))
