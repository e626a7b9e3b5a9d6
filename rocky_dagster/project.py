"""A Rocky project, as Dagster definitions refer to it."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path

import dagster as dg

from rocky_dagster.errors import as_definition_error
from rocky_dagster.options import resolved
from rocky_dagster.outline import outline_of
from rocky_dagster.specs import Specs
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api


class RockyProject:
    """A folder with a `rocky.toml`, and where its assets write.

    Args:
        path: The folder, or the `rocky.toml` in it.
        target: A `[targets.NAME]` to write to. Without one, the assets are production's.
        state_path: The state store: a file relative to the project, or a `postgresql://` URL.
            Default: where `rocky.toml` puts it.
        pipeline: Needed when several have models.
        vars: Values for `@var(...)`. The resource's `vars` go on top of these.

    Example::

        project = RockyProject("analytics/", target="dev")
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        target: str | None = None,
        state_path: str | PathLike[str] | api.PostgresUrl | None = None,
        pipeline: str | None = None,
        vars: Mapping[str, str] | None = None,
    ) -> None:
        with as_definition_error():
            loaded = api.load_project(Path(path))
            if not (pipeline or loaded.transformations):
                pipeline = next(iter(loaded.replications), None)
            self._pipeline = loaded.pipeline(pipeline)
            self._layout = api.layout(api.bare_manifest(self._pipeline), target)
            default_store = api.locate_store(loaded, pipeline=self._pipeline.name).path
            given = _address(state_path) if state_path else None
        self.root = loaded.root
        self.target = target
        self.pipeline = self._pipeline.name
        self.state_path = (
            loaded.path(str(given)) if isinstance(given, Path) else given or default_store
        )
        self._default_store = default_store
        self._known_stores = [self.state_path, default_store]
        self.vars = dict(vars or {})
        self._own_keys: frozenset[dg.AssetKey] = frozenset()
        self._translated: list[tuple[RockyTranslator | None, Specs]] = []

    def table(self, model: str) -> str:
        """The quoted name of the table that this project writes a model to, ready for SQL."""
        with as_definition_error():
            table = self._layout.redirect(self._graph.find(model).spec.target)
        return self._pipeline.dialect.table(table)

    @cached_property
    def _graph(self) -> api.Graph:
        """The graph as it was when the definitions loaded. Each step compiles afresh."""
        with as_definition_error():
            return self._compile(self._pipeline)

    @cached_property
    def _replications(self) -> list["RockyProject"]:
        """The other pipelines whose tables are assets here. Only production copies them."""
        loaded = self._pipeline.project
        names = [] if self.target else loaded.replications
        # Unless it was given, each pipeline may have a store of its own.
        store = self.state_path if self.state_path != self._default_store else None
        return [
            RockyProject(self.root / loaded.file, pipeline=name, state_path=store)
            for name in names
            if name != self.pipeline
        ]

    def _specs(self, translator: RockyTranslator | None) -> Specs:
        for known, specs in self._translated:
            if known is translator:
                return specs
        specs = Specs(
            self._graph,
            translator or RockyTranslator(),
            self._own_keys,
            is_production=self.target is None,
        )
        self._translated.append((translator, specs))
        return specs

    def _around(self, keys: Iterable[dg.AssetKey]) -> None:
        """Say which assets are the user's own. They decide how sources are spelled."""
        self._own_keys, self._translated = frozenset(keys), []

    def _store(self, given: str | PathLike[str] | api.PostgresUrl) -> api.StoreAddress:
        """A URL that the definitions gave with its password gets it back when it comes without.

        That is how a run's config can name a store and hold no secret.
        """
        address = api.anchored(_address(given), self.root)
        if isinstance(address, api.PostgresUrl) and address.secrets:
            self._known_stores = [address, *(s for s in self._known_stores if s != address)]
        return api.with_password(address, self._known_stores)

    def _reload(self) -> api.Pipeline:
        return api.load_project(self.root / self._pipeline.project.file).pipeline(self.pipeline)

    @cached_property
    def _outline(self) -> str:
        return outline_of(self._graph)

    def _compile(self, pipeline: api.Pipeline) -> api.Graph:
        """With the project's variables alone, as the definitions see it."""
        return api.compile_pipeline(pipeline, resolved(self.vars), require_values=False)

    @property
    def _identity(self) -> str:
        return f"{self.root} (pipeline {self.pipeline}, target {self.target or 'production'})"

    def __repr__(self) -> str:
        return f"RockyProject({str(self.root)!r}, target={self.target!r})"


def _address(given: str | PathLike[str] | api.PostgresUrl) -> api.StoreAddress:
    if not isinstance(given, dg.EnvVar):
        return api.parse_address(given)
    if value := given.get_value():
        return api.parse_address(value)
    raise api.RockyError(
        f"the environment variable {given.env_var_name} is not set",
        hint="set it to the state store's path or URL",
    )
