"""The global flags, and the project and state store that they point at."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click

from rocky_engine import api
from rocky_engine.cli.output import warn


@dataclass
class Invocation:
    config: Path | None = None
    state_path: api.StoreAddress | None = None
    state_namespace: str | None = None
    output: str | None = None
    cache_ttl: int | None = None

    @property
    def format(self) -> str:
        return self.output or ("table" if sys.stdout.isatty() else "json")

    @property
    def config_path(self) -> Path:

        return self.config or api.find_config(Path.cwd())

    @cached_property
    def project(self) -> "api.Project":

        return api.load_project(self.config_path)

    def project_or_defaults(self) -> "api.Project":
        """A store can be read without its project. A config that is there must still load."""

        path = self.config_path / api.CONFIG_NAME if self.config_path.is_dir() else self.config_path
        if not os.path.lexists(path):
            warn(f"{path} does not exist, so no adapter or rate is configured")
            self.project = api.Project(
                path.absolute().parent.resolve(), path.name, api.Config(), ""
            )
        return self.project

    def store(self, pipeline: str | None = None) -> api.StoreAddress:

        if isinstance(self.state_path, api.PostgresUrl) and not self.state_path.secrets:
            # Messages name a store without its password, and their commands should work as shown.
            with suppress(api.ProjectError):
                return api.with_password(self.state_path, [api.configured_url(self.project)])
        if self.state_path:
            return api.anchored(self.state_path)
        location = api.locate_store(
            self.project, namespace=self.state_namespace, pipeline=pipeline, working_dir=Path.cwd()
        )
        if location.warning:
            warn(location.warning)
        return location.path


pass_invocation = click.make_pass_decorator(Invocation, ensure=True)
