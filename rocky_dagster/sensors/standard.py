"""The sensors that a project gets without asking."""

import dagster as dg

from rocky_dagster.preview import rocky_preview_job
from rocky_dagster.project import RockyProject
from rocky_dagster.sensors.defer import rocky_defer_sensor
from rocky_dagster.sensors.history import rocky_history_sensor
from rocky_dagster.sensors.ledger import rocky_ledger_sensor
from rocky_dagster.sensors.source import rocky_source_sensor
from rocky_dagster.sensors.spool import rocky_spool_sensor
from rocky_dagster.translator import RockyTranslator


def standard_sensors(project: RockyProject, translator: RockyTranslator | None) -> dg.Definitions:
    """They need the resource `rocky`. Those that start runs are stopped at first."""
    graph = project._graph
    if not graph.stored:
        return dg.Definitions()
    jobs, sensors = [], []
    if not graph.manifest.is_replication:  # which has no SQL to edit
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
