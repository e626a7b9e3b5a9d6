"""A pipeline's `cron` as a Dagster schedule."""

from datetime import UTC, datetime

import dagster as dg

from rocky_dagster.errors import as_failure
from rocky_dagster.project import ALL_ASSETS_JOB, RockyProject, named
from rocky_dagster.schedules.pipeline import LOGICAL_TS_TAG, SOURCE_TAG, ScheduledPipeline
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


def rocky_cron_schedule(
    project: RockyProject,
    *,
    translator: RockyTranslator | None = None,
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Run the pipeline at the `cron` of its `[pipeline.NAME.schedule]`, unless it is paused.

    Give it the translator that the assets have.

    Example::

        dg.Definitions(assets=[models], schedules=[rocky_cron_schedule(project)], resources=...)
    """
    scheduled = ScheduledPipeline.of(project, translator)
    cron = scheduled.rules.cron
    if cron is None:
        raise dg.DagsterInvalidDefinitionError(
            f"[pipeline.{project.pipeline}.schedule] has no `cron`; add one to rocky.toml"
        )

    @dg.schedule(
        name=named(project, "cron"),
        description=f"Runs the Rocky pipeline {project.pipeline} at `{cron.expression}`.",
        cron_schedule=cron.portable,
        execution_timezone=cron.timezone,
        job_name=ALL_ASSETS_JOB,
        default_status=default_status,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        def last_fired() -> datetime | None:
            of_cron = dg.RunsFilter(tags=scheduled.tag | {SOURCE_TAG: api.DemandSource.CRON.value})
            runs = context.instance.get_runs(of_cron, limit=1)
            return datetime.fromisoformat(runs[0].tags[LOGICAL_TS_TAG]) if runs else None

        tick = context.scheduled_execution_time.astimezone(UTC)
        with as_failure():
            demand = scheduled.schedule.cron_demand(tick, last_fired)
        return scheduled.answer(demand, context)

    return schedule
