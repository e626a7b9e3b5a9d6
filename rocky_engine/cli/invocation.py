"""The global flags, and the project and state store that they point at."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rocky_engine.cli.output import warn
from rocky_engine.errors import ProjectError
from rocky_engine.state.address import PostgresUrl, StoreAddress, anchored, with_password

if TYPE_CHECKING:
    from rocky_engine.loaders.project import Project


@dataclass
class Invocation:
    config: Path | None = None
    state_path: StoreAddress | None = None
    state_namespace: str | None = None
    output: str | None = None
    cache_ttl: int | None = None

    @property
    def format(self) -> str:
        return self.output or ("table" if sys.stdout.isatty() else "json")

    @property
    def config_path(self) -> Path:
        from rocky_engine.loaders.project import find_config

        return self.config or find_config(Path.cwd())

    @cached_property
    def project(self) -> "Project":
        from rocky_engine.loaders.project import load_project

        return load_project(self.config_path)

    def project_or_defaults(self) -> "Project":
        """A store can be read without its project. A config that is there must still load."""
        from rocky_engine.loaders.project import CONFIG_NAME, Project
        from rocky_engine.model.config import Config

        path = self.config_path / CONFIG_NAME if self.config_path.is_dir() else self.config_path
        if not os.path.lexists(path):
            warn(f"{path} does not exist, so no adapter or rate is configured")
            self.project = Project(path.absolute().parent.resolve(), path.name, Config(), "")
        return self.project

    def store(self, pipeline: str | None = None) -> StoreAddress:
        from rocky_engine.state.location import configured_url, locate_store

        if isinstance(self.state_path, PostgresUrl) and not self.state_path.secrets:
            # Messages name a store without its password, and their commands should work as shown.
            with suppress(ProjectError):
                return with_password(self.state_path, [configured_url(self.project)])
        if self.state_path:
            return anchored(self.state_path)
        location = locate_store(
            self.project, namespace=self.state_namespace, pipeline=pipeline, working_dir=Path.cwd()
        )
        if location.warning:
            warn(location.warning)
        return location.path


pass_invocation = click.make_pass_decorator(Invocation, ensure=True)
