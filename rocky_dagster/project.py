"""A Rocky project, as Dagster definitions refer to it."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path

from rocky_dagster.errors import as_definition_error
from rocky_engine.compile.compiler import compile_pipeline
from rocky_engine.compile.graph import Graph
from rocky_engine.project.project import Pipeline, load_project
from rocky_engine.run.destination import layout
from rocky_engine.state.location import locate_store


class RockyProject:
    """A folder with a `rocky.toml`, and where its assets write.

    Args:
        path: The folder, or the `rocky.toml` in it.
        target: A `[targets.NAME]` to write to. Without one, the assets are production's.
        state_path: The state store, relative to the project. Default: beside the models.
        pipeline: Needed when the project has several.
        vars: Values for `@var(...)`. The resource's `vars` go on top of these.

    Example::

        project = RockyProject("analytics/", target="dev")
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        target: str | None = None,
        state_path: str | PathLike[str] | None = None,
        pipeline: str | None = None,
        vars: Mapping[str, str] | None = None,
    ) -> None:
        with as_definition_error():
            loaded = load_project(Path(path))
            self._pipeline = loaded.pipeline(pipeline)
            self._layout = layout(self._pipeline, target)
            default_store = locate_store(loaded, pipeline=self._pipeline.name).path
        self.root = loaded.root
        self.target = target
        self.pipeline = self._pipeline.name
        self.state_path = loaded.path(str(state_path)) if state_path else default_store
        self.vars = dict(vars or {})

    def table(self, model: str) -> str:
        """The quoted name of the table that this project writes a model to, ready for SQL."""
        with as_definition_error():
            return self._layout.redirect(self._graph.find(model).spec.target).sql

    @cached_property
    def _graph(self) -> Graph:
        """The graph as it was when the definitions loaded. A run compiles afresh."""
        with as_definition_error():
            return compile_pipeline(self._pipeline, self.vars, require_values=False)

    def _reload(self) -> Pipeline:
        return load_project(self.root / self._pipeline.project.file).pipeline(self.pipeline)

    @property
    def _identity(self) -> str:
        return f"{self.root} (pipeline {self.pipeline}, target {self.target or 'production'})"

    def __repr__(self) -> str:
        return f"RockyProject({str(self.root)!r}, target={self.target!r})"
