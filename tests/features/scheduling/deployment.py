"""Evaluates schedules and sensors, and launches what they request, as the daemon would."""

from datetime import UTC, datetime

import dagster as dg

from rocky_dagster import RockyProject, rocky_definitions

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Deployment:
    def __init__(self, sandbox, instance, assets=(), **settings):
        project = RockyProject(sandbox.root, **settings)
        defs = rocky_definitions(project, assets=assets, rollups=True)
        self.instance = instance
        self.repository = defs.get_repository_def()
        self._prefix = f"rocky_{project.pipeline}_"

    def schedule(self, name="cron"):
        return self.repository.get_schedule_def(self._prefix + name)

    def tick(self, name="cron", at=None):
        with dg.build_schedule_context(
            self.instance, at or datetime.now(UTC), repository_def=self.repository
        ) as context:
            return self.schedule(name).evaluate_tick(context)

    def sense(self):
        with dg.build_sensor_context(self.instance, repository_def=self.repository) as context:
            return self.repository.get_sensor_def(self._prefix + "demand").evaluate_tick(context)

    def launch(self, tick, job=None):
        [request] = tick.run_requests
        job = self.repository.get_job(job or request.job_name or self.schedule("rollups").job_name)
        return job.execute_in_process(
            QUIET,
            self.instance,
            asset_selection=request.asset_selection,
            tags=request.tags,
            raise_on_error=False,
        )
