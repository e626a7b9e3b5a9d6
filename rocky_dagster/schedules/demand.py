"""A pipeline's `after` and `freshness` as a Dagster sensor."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import dagster as dg

from rocky_dagster.errors import as_failure
from rocky_dagster.project import RockyProject, named
from rocky_dagster.schedules.pipeline import ScheduledPipeline
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

_RUNS_READ = 50  # the wait has stopped growing long before


def rocky_demand_sensor(
    project: RockyProject,
    *,
    translator: RockyTranslator | None = None,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
) -> dg.SensorDefinition:
    """Run the pipeline when its schedule's `after` or `freshness` asks, unless it is paused.

    One sensor serves both, so that they cannot each start a run. Give it the translator that the
    assets have.

    Example::

        dg.Definitions(assets=[models], sensors=[rocky_demand_sensor(project)], resources=...)
    """
    scheduled = ScheduledPipeline.of(project, translator)
    rules = scheduled.rules
    occasions = [f"after {', '.join(rules.after)}"] if rules.after else []
    if rules.freshness_budget:
        occasions.append(f"when its last success is older than {rules.freshness_budget}")
    if not occasions:
        raise dg.DagsterInvalidDefinitionError(
            f"[pipeline.{project.pipeline}.schedule] has neither `after` nor `freshness`; add one "
            "to rocky.toml"
        )

    @dg.sensor(
        name=named(project, "demand"),
        description=f"Runs the Rocky pipeline {project.pipeline} {', and '.join(occasions)}.",
        asset_selection=scheduled.selection,
        minimum_interval_seconds=scheduled.poll_interval_seconds,
        default_status=default_status,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # Before the store is read: a run that ends in between must not look fruitless.
        records = context.instance.get_run_records(dg.RunsFilter(tags=scheduled.tag), _RUNS_READ)
        with as_failure():
            demand = scheduled.schedule.standing_demand(_ended(records), datetime.now(UTC))
        going = [r.dagster_run.run_id for r in records if not r.dagster_run.is_finished]
        return scheduled.answer(demand, context, going=going)

    return sensor


def _ended(records: Sequence[dg.RunRecord]) -> Iterator[api.HostedRun]:
    """Yield the runs that have ended, oldest first. A retry stands for the run that it repeats."""
    latest = {r.dagster_run.root_run_id or r.dagster_run.run_id: r for r in reversed(records)}
    for record in latest.values():
        run, end = record.dagster_run, record.end_time or record.update_timestamp.timestamp()
        if run.is_finished:
            started, ended = (
                datetime.fromtimestamp(t, UTC) for t in (record.start_time or end, end)
            )
            yield api.HostedRun(run.run_id, started, ended, run.is_success)
