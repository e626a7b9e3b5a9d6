"""The sensors and schedules that `rocky_definitions` gives a project."""

import dagster as dg

from rocky_dagster.preview import rocky_preview_job
from rocky_dagster.project import RockyProject
from rocky_dagster.schedules.maintenance import rocky_sweep_schedule
from rocky_dagster.schedules.pipeline import rocky_cron_schedule, rocky_demand_sensor
from rocky_dagster.schedules.rollups import (
    rocky_audit_rollup,
    rocky_cost_rollup,
    rocky_rollup_schedule,
)
from rocky_dagster.sensors.defer import rocky_defer_sensor
from rocky_dagster.sensors.history import rocky_history_sensor
from rocky_dagster.sensors.ledger import rocky_ledger_sensor
from rocky_dagster.sensors.source import rocky_source_sensor
from rocky_dagster.sensors.spool import rocky_spool_sensor
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


def standard_sensors(project: RockyProject, translator: RockyTranslator | None) -> dg.Definitions:
    """They need the resource `rocky`. Those that start runs are stopped at first."""
    graph = project._graph
    if not graph.stored:
        return dg.Definitions()
    jobs, sensors = [], []
    if not project._deployed.is_replication:  # which has no SQL to edit
        jobs.append(rocky_preview_job(project, translator=translator))
        # By name, so that a job which replaces this one is the one that runs.
        job = None if project.target else jobs[0].name
        sensors.append(rocky_defer_sensor(project, job=job, translator=translator))
    sensors += [
        rocky_history_sensor(project, translator=translator),
        rocky_ledger_sensor(project, translator=translator),
    ]
    if any(map(graph.sources, graph.stored)):
        sensors.append(rocky_source_sensor(project, translator=translator))
    if not project.target:
        sensors.append(rocky_spool_sensor(project, translator=translator))
    return dg.Definitions(jobs=jobs, sensors=sensors)


def standard_schedules(project: RockyProject, translator: RockyTranslator | None) -> dg.Definitions:
    """What `rocky.toml` asks for starts running, or its tables would go stale in silence.

    The sweep, which nobody asked for, starts stopped.
    """
    schedules = [rocky_sweep_schedule(project)]
    sensors = []
    asked = api.schedule_of(project._deployed.project, project.pipeline)
    if asked and asked.enabled and project._graph.stored and not project.target:
        if asked.cron:
            on = dg.DefaultScheduleStatus.RUNNING
            schedules.append(rocky_cron_schedule(project, translator=translator, default_status=on))
        if asked.after or asked.freshness:
            status = dg.DefaultSensorStatus.RUNNING
            sensors = [rocky_demand_sensor(project, translator=translator, default_status=status)]
    return dg.Definitions(schedules=schedules, sensors=sensors)


def standard_rollups(project: RockyProject) -> dg.Definitions:
    rollups = [rocky_cost_rollup(project), rocky_audit_rollup(project)]
    return dg.Definitions(assets=rollups, schedules=[rocky_rollup_schedule(project, rollups)])
