"""Runs the pipeline for each webhook demand in the project's spool."""

import dagster as dg

from rocky_dagster import internals
from rocky_dagster.errors import as_failure
from rocky_dagster.project import RockyProject, named
from rocky_dagster.schedules.pipeline import DEMAND_TAG, ScheduledPipeline
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

_GOING = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def rocky_spool_sensor(
    project: RockyProject,
    *,
    translator: RockyTranslator | None = None,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
) -> dg.SensorDefinition:
    """Run the pipeline once for each webhook that `rocky serve` accepted, unless it is paused.

    It takes the place of `rocky tick`: start the server with `--webhooks`, not `--scheduler`.
    Give it the translator that the assets have.

    Example::

        dg.Definitions(assets=[models], sensors=[rocky_spool_sensor(project)], resources=...)
    """
    scheduled = ScheduledPipeline.of(project, translator, needs_schedule=False)
    spool = api.Spool(project.root)

    @dg.sensor(
        name=named(project, "spool_sensor"),
        description=f"Runs the Rocky pipeline {project.pipeline} for each queued webhook.",
        job_name=internals.ALL_ASSETS_JOB,
        minimum_interval_seconds=scheduled.poll_interval_seconds,
        default_status=default_status,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with as_failure():
            entry = _oldest_waiting(context, spool, project.pipeline)
            if entry is None:
                return dg.SkipReason(f"No webhook demand waits in {spool.folder}.")
            demand = scheduled.schedule.webhook_demand(entry.delivery.received_at)
        unfinished = dg.RunsFilter(tags=scheduled.tag, statuses=_GOING)
        going = [run.run_id for run in internals.runs(context.instance, unfinished)]
        return scheduled.answer(demand, context, going=going, demand_uid=entry.delivery.demand_uid)

    return sensor


def _oldest_waiting(
    context: dg.SensorEvaluationContext, spool: api.Spool, pipeline: str
) -> api.SpoolEntry | None:
    """Return the pipeline's oldest demand that has no run yet, and remove those that have.

    A demand is requested on each tick until its run is launched. Its run key makes that one run.
    """
    listing = spool.read()
    spool.tidy(listing)
    for bad in listing.bad:
        context.log.warning(f"the spool's {bad.file!r} cannot run ({bad.reason}): {bad.detail}")
    for entry in listing.entries:
        if entry.delivery.pipeline == pipeline:
            of_demand = dg.RunsFilter(tags={DEMAND_TAG: entry.delivery.demand_uid})
            runs = internals.runs(context.instance, of_demand)
            if all(run.status is dg.DagsterRunStatus.NOT_STARTED for run in runs):
                return entry
            spool.settle(entry)
    return None
