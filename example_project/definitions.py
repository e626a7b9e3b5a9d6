"""The code location that `make dev` opens."""

from pathlib import Path

import dagster as dg

from example_project.forecast import departures_forecast
from example_project.partitioned import definitions as partitioned
from example_project.raw_data import raw_tables
from rocky_dagster import RockyProject, rocky_defer_sensor, rocky_definitions, rocky_preview_job

project = RockyProject(Path(__file__).parent)

# These two replace the standard ones: save an edit to a model, and it is built in a dev_ schema.
preview = rocky_preview_job(project, target="dev")
build_edits = rocky_defer_sensor(
    project,
    job=preview,
    default_status=dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds=15,
)

defs = dg.Definitions.merge(
    # This adds the other sensors, and the schedule in rocky.toml.
    rocky_definitions(
        project,
        assets=[raw_tables, departures_forecast],
        jobs=[preview],
        sensors=[build_edits],
        rollups=True,
    ),
    partitioned.defs,
)
