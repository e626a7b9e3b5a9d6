"""A pipeline's `after` and `freshness` as a Dagster sensor."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import dagster as dg

from rocky_dagster.errors import as_failure
from rocky_dagster.naming import named
from rocky_dagster.project import RockyProject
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
    rules = replace(scheduled.rules, cron=None)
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
            names = (project.pipeline, *rules.after)
            successes = api.read_successes({name: scheduled.store_of(name) for name in names})
            facts = api.ScheduleFacts(
                paused=api.is_paused(project.state_path, project.pipeline),
                attempts=_attempts(project, records, successes.get(project.pipeline)),
                successes=successes,
            )
        demand = api.evaluate(rules, facts, datetime.now(UTC))
        going = [each.dagster_run.run_id for each in records if not each.dagster_run.is_finished]
        if demand.due and going:
            return dg.SkipReason(f"Run {going[0]} of {project.pipeline} has not ended.")
        return scheduled.answer(demand, context)

    return sensor


def _attempts(
    project: RockyProject, records: Sequence[dg.RunRecord], success: api.Success | None
) -> api.Attempts:
    """The scheduled runs since the newest success. Dagster has those that Rocky refused, too."""
    # A retry stands for the run that it repeats.
    latest = {r.dagster_run.root_run_id or r.dagster_run.run_id: r for r in reversed(records)}
    attempts = api.Attempts()
    for record in latest.values():
        run, ended = record.dagster_run, record.end_time or record.update_timestamp.timestamp()
        if not run.is_finished:
            continue
        if success and (record.start_time or ended) < success.finished_at.timestamp():
            continue
        # One that went well and is no success lacked a model, as when one was added since the
        # definitions loaded. Without a wait it would be requested on every tick.
        partial = run.is_success or api.made_progress(project.state_path, run.run_id)
        outcome = api.AttemptOutcome.PARTIAL if partial else api.AttemptOutcome.FAILURE
        attempts = attempts.then(outcome, datetime.fromtimestamp(ended, UTC))
    return attempts
