"""One pipeline of a project: its models, its warehouse and its sources."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.config import AdapterConfig
from rocky_engine.errors import ProjectError, RunRefused
from rocky_engine.hashing import digest
from rocky_engine.loaders.config import DBT, PipelineConfig
from rocky_engine.loaders.replication.discovered import Discovered, read_discovered

if TYPE_CHECKING:
    from rocky_engine.loaders.dbt.nodes import DbtProject
    from rocky_engine.loaders.project import Project
    from rocky_engine.loaders.replication.config import ReplicationConfig


@dataclass(frozen=True)
class Pipeline:
    project: "Project"
    name: str
    config: PipelineConfig
    declared_adapter: Adapter | None  # None where dbt's profile says which it is
    models_dir: Path
    models_pattern: str
    contracts_dir: Path
    discovered: Discovered | None = None  # its sources, if this process has just looked
    tool_arguments: tuple[str, ...] = ()  # the flags that dbt parses it with
    parsed: "DbtProject | None" = None  # if this process has just had dbt parse it

    @property
    def is_dbt(self) -> bool:
        return self.config.type == DBT

    @cached_property
    def adapter(self) -> Adapter:
        if self.declared_adapter:
            return self.declared_adapter
        from rocky_engine.loaders.dbt.loader import adapter_of

        return adapter_of(self)

    @cached_property
    def dbt_project(self) -> "DbtProject":
        from rocky_engine.loaders.dbt.loader import parse

        return self.parsed or parse(self)

    @property
    def in_production(self) -> "Pipeline":
        """The same pipeline, but for a dbt profile whose default output is not production."""
        if not self.is_dbt:
            return self
        from rocky_engine.loaders.dbt.loader import in_production

        return in_production(self)

    def refuse_dbt(self, what: str, hint: str) -> None:
        if self.is_dbt:
            raise RunRefused(f"{what} does not apply to a dbt project", hint=hint)

    @property
    def replication(self) -> "ReplicationConfig | None":
        return cast("ReplicationConfig", self.config) if self.config.type == "replication" else None

    def require_replication(self, what: str) -> "ReplicationConfig":
        if self.replication is None:
            raise ProjectError(
                f"{what} belongs to a replication pipeline, and '{self.name}' is not one",
                hint="pass --pipeline with one that has a `source`",
                file=self.project.file,
            )
        return self.replication

    @cached_property
    def sources(self) -> Discovered | None:
        """The source tables as any process last listed them. None if none has."""
        return self.discovered or read_discovered(self.project.root, self.name, self.discovery_key)

    @cached_property
    def discovery_adapter(self) -> AdapterConfig:
        source, adapters = self.require_replication("a source").source, self.project.config.adapter
        if source.adapter != self.config.target.adapter:
            raise ProjectError(
                f"pipeline '{self.name}' would copy from one adapter to another",
                hint="use the target's adapter, and name the source's `catalog`; on DuckDB, attach "
                "its file under [adapter.attach]",
                file=self.project.file,
                key=f"pipeline.{self.name}.source.adapter",
            )
        name = source.discovery.adapter or source.adapter
        if name != source.adapter and (name not in adapters or adapters[name].type != "manual"):
            raise ProjectError(
                f"pipeline '{self.name}' cannot discover its sources through the adapter '{name}'",
                hint='leave `source.discovery` out to ask the warehouse, or use `type = "manual"`',
                file=self.project.file,
                key=f"pipeline.{self.name}.source.discovery",
            )
        return adapters[name]

    @property
    def source_type(self) -> str:
        return self.discovery_adapter.type

    @property
    def discovery_key(self) -> str:
        source, adapter = self.require_replication("a source").source, self.discovery_adapter
        where = adapter.model_dump(mode="json", include={"type", "path", "database", "schemas"})
        return digest(source.model_dump(mode="json"), where)[:16]

    @cached_property
    def catalog_variables(self) -> set[str]:
        """The environment variables in the settings that name a server's default catalog."""
        name, found = self.config.target.adapter, self.project.variables_in
        return found("adapter", name, "database") | found("adapter", name, "project_id")
