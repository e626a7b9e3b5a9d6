"""A Rocky project in a `defs.yaml`."""

from typing import Any

import dagster as dg
from pydantic import Field

from rocky_dagster import reloading, watched
from rocky_dagster.definitions import rocky_definitions
from rocky_dagster.project import DEFAULT_NAME, RockyProject
from rocky_dagster.resource import RockyResource
from rocky_dagster.translator import RockyTranslator


class RockyComponent(dg.Component, dg.Model, dg.Resolvable):
    """The models, seeds, checks, sensors and schedules of a Rocky project.

    Example::

        type: rocky_dagster.RockyComponent
        attributes:
          project: "{{ context.project_root }}/analytics"
          options:
            skip_unchanged: true
    """

    project: str = Field(description="The Rocky or dbt project's folder, relative to this file.")
    name: str = Field(DEFAULT_NAME, description="Names the resource, jobs and sensors.")
    target: str | None = Field(None, description="A [targets.NAME] or dbt target to write to.")
    state_path: str | None = Field(None, description="A file relative to the project, or a URL.")
    pipeline: str | None = Field(None, description="Needed when the project has several.")
    vars: dict[str, str] | None = Field(None, description="Values for @var(...) or var(...).")
    options: dict[str, Any] | None = Field(None, description="The options of RockyResource.")
    quality_checks: bool | None = Field(
        None, description="A quality check on every table, or none."
    )
    operations: bool = Field(True, description="Add the standard sensors and schedules.")
    rollups: bool = Field(False, description="Add the cost and audit rollups.")

    def get_translator(self) -> RockyTranslator:
        """Override this in a subclass to change keys, groups and the like."""
        return RockyTranslator(quality_checks=self.quality_checks)

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        reloading.watch([watched.of_definitions(context.path)])
        project = RockyProject(
            context.path / self.project,
            target=self.target,
            state_path=self.state_path,
            pipeline=self.pipeline,
            vars=self.vars,
            name=self.name,
        )
        return rocky_definitions(
            project,
            resources={self.name: RockyResource(project=project, **(self.options or {}))},
            translator=self.get_translator(),
            operations=self.operations,
            rollups=self.rollups,
            # Other components may define them, and Dagster fills in those that none does.
            external_sources=False,
        )
