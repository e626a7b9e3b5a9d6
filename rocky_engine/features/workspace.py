"""A project together with its state stores: what every use case starts from."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rocky_engine.errors import ProjectError
from rocky_engine.state.address import (
    PostgresUrl,
    StoreAddress,
    anchored,
    parse_address,
    with_password,
)

# These are imported where they are used: `rocky --version` loads this module, and a report on a
# store that was named needs no project.
if TYPE_CHECKING:
    from rocky_engine.adapters.pricing import Prices
    from rocky_engine.loaders.pipeline import Pipeline
    from rocky_engine.loaders.project import Project
    from rocky_engine.loaders.store_location import StoreLocation


@dataclass
class Workspace:
    """Where a project and its state stores are. Each is looked for once, when first needed."""

    config: Path | None = None  # by default, the nearest rocky.toml
    state_path: StoreAddress | None = None  # by default, where the project says
    state_namespace: str | None = None
    working_dir: Path | None = None  # the command line also looks for a store there
    on_warning: Callable[[str], None] = warnings.warn
    _stores: dict[str | None, StoreAddress] = field(default_factory=dict, init=False, repr=False)

    @property
    def config_path(self) -> Path:
        from rocky_engine.loaders.project import find_config

        return self.config or find_config(Path.cwd())

    @cached_property
    def project(self) -> "Project":
        from rocky_engine.loaders.project import load_project

        return load_project(self.config_path)

    def project_or_defaults(self) -> "Project":
        """Return the project, or an empty one if it has no file: a store can be read without."""
        from rocky_engine.loaders.config import Config
        from rocky_engine.loaders.project import CONFIG_NAME, Project, is_project

        path = self.config_path / CONFIG_NAME if self.config_path.is_dir() else self.config_path
        if not is_project(path):
            self.on_warning(f"{path} does not exist, so no adapter or rate is configured")
            self.project = Project(path.absolute().parent.resolve(), path.name, Config(), "")
        return self.project

    def pipeline(self, name: str | None = None) -> "Pipeline":
        """Return the pipeline of this name, or else the only one that has models."""
        return self.project.pipeline(name)

    def prices(self) -> "Prices":
        """Return the rates that the project sets under [cost]."""
        return self.project_or_defaults().prices

    def model_names(self) -> list[str]:
        return self.project.model_names()

    def store(self, pipeline: str | None = None) -> StoreAddress:
        """Return the state store's address. Name the pipeline if each has a store of its own."""
        if isinstance(self.state_path, Path):
            return anchored(self.state_path)
        if pipeline not in self._stores:
            location = self.locate_store(pipeline)
            if location.warning:
                self.on_warning(location.warning)
            self._stores[pipeline] = location.path
        return self._stores[pipeline]

    def locate_store(self, pipeline: str | None = None) -> "StoreLocation":
        """Return the state store's address together with any warning about it."""
        from rocky_engine.loaders.store_location import StoreLocation, configured_url, locate_store

        given = self.state_path
        if not given:
            namespace, folder = self.state_namespace, self.working_dir
            return locate_store(
                self.project, namespace=namespace, pipeline=pipeline, working_dir=folder
            )
        if isinstance(given, PostgresUrl) and not given.secrets:
            # Messages name a store without its password, and their commands should work as shown.
            with suppress(ProjectError):
                given = with_password(given, [configured_url(self.project)])
        return StoreLocation(anchored(given))

    def reread(self) -> Self:
        """Return a copy that sees the files as they are now."""
        return replace(self)


def load(
    path: str | os.PathLike[str] | None = None,
    *,
    state_path: str | os.PathLike[str] | PostgresUrl | None = None,
    state_namespace: str | None = None,
) -> Workspace:
    """Return the project at `path`, which is its folder or its `rocky.toml`.

    The default is the nearest project, here or above. `state_path` is a file or a `postgresql://`
    URL, and replaces the project's own store. No warehouse or store is opened.
    """
    workspace = Workspace(
        None if path is None else Path(path),
        None if state_path is None else anchored(parse_address(state_path)),
        state_namespace,
    )
    # Reading it now reports a mistake now, and frees the workspace of the working directory.
    workspace.config = workspace.project.root / workspace.project.file
    return workspace
