"""A pipeline's `cron` as a Dagster schedule."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import dagster as dg

from rocky_dagster.errors import as_failure
from rocky_dagster.naming import ALL_ASSETS_JOB, named
from rocky_dagster.project import RockyProject
from rocky_dagster.schedules.pipeline import LOGICAL_TS_TAG, SOURCE_TAG, ScheduledPipeline
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

_ON_TIME = timedelta(minutes=5)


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
    rules = replace(scheduled.rules, after=(), freshness_budget=None)

    @dg.schedule(
        name=named(project, "cron"),
        description=f"Runs the Rocky pipeline {project.pipeline} at `{cron.expression}`.",
        cron_schedule=cron.portable,
        execution_timezone=cron.timezone,
        job_name=ALL_ASSETS_JOB,
        default_status=default_status,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        tick = context.scheduled_execution_time.astimezone(UTC)
        with as_failure():
            paused = api.is_paused(project.state_path, project.pipeline)
        anchor = _anchor(context.instance, scheduled, cron, tick)
        demand = api.evaluate(
            rules, api.ScheduleFacts(paused=paused, anchor=anchor, successes={}), tick
        )
        return scheduled.answer(demand, context)

    return schedule


def _anchor(
    instance: dg.DagsterInstance, scheduled: ScheduledPipeline, cron: api.Cron, tick: datetime
) -> datetime:
    """Dagster keeps the clock, and after an outage it evaluates only the newest tick.

    For a late tick, the last one that started a run tells how many were missed.
    """
    anchor = tick  # nothing is due on a day that only the portable expression has
    if cron.portable == cron.expression or cron.is_on_day_of(tick):
        anchor = next(cron.back_from(tick)) - timedelta(seconds=1)
    if datetime.now(UTC) - tick > _ON_TIME:
        of_cron = dg.RunsFilter(tags=scheduled.tag | {SOURCE_TAG: api.DemandSource.CRON.value})
        for record in instance.get_run_records(of_cron, limit=1):
            return min(anchor, datetime.fromisoformat(record.dagster_run.tags[LOGICAL_TS_TAG]))
    return anchor
