"""The schedules that `rocky_definitions` gives a project."""

import dagster as dg

from rocky_dagster.project import RockyProject
from rocky_dagster.schedules.cron import rocky_cron_schedule
from rocky_dagster.schedules.demand import rocky_demand_sensor
from rocky_dagster.schedules.rollups import (
    rocky_audit_rollup,
    rocky_cost_rollup,
    rocky_rollup_schedule,
)
from rocky_dagster.schedules.sweep import rocky_sweep_schedule
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


def standard_schedules(project: RockyProject, translator: RockyTranslator | None) -> dg.Definitions:
    """What `rocky.toml` asks for starts running, or its tables would go stale in silence.

    The sweep, which nobody asked for, starts stopped.
    """
    schedules = [rocky_sweep_schedule(project)]
    sensors = []
    asked = api.schedule_of(project._pipeline.project, project.pipeline)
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
