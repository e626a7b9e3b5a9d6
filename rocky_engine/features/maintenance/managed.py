"""The tables that a project writes, and where each is, read from its files alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocky_engine.errors import ProjectError, RunRefused, did_you_mean
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.loaders.rocky.model_files import load_models
from rocky_engine.model.model import Model
from rocky_engine.placement.destination import production_folder
from rocky_engine.sql.names import TableName, fold

DATABRICKS, DUCKDB, TRINO = "databricks", "duckdb", "trino"
_ONLY_SOURCES = {"fivetran", "airbyte", "manual"}


@dataclass(frozen=True)
class Located:
    """A table, and the warehouse that holds it."""

    name: TableName
    engine: str  # the adapter's type
    pipeline: Pipeline | None = None  # one that reaches it; always there on DuckDB
    model: Model | None = None  # None unless the project writes it

    @property
    def server(self) -> str | None:
        return self.pipeline.adapter.address if self.pipeline and self.engine != DUCKDB else None


def pipelines(project: Project) -> list[Pipeline]:
    return [project.pipeline(name) for name in project.runnable]


def managed_tables(project: Project) -> list[Located]:
    """In the order of their names. Views and ephemeral models store nothing."""
    tables = [table for pipeline in pipelines(project) for table in _targets(pipeline)]
    stored = (table for table in tables if table.model and not table.model.is_view)
    return sorted(stored, key=lambda table: table.name)


def undiscovered(project: Project) -> list[str]:
    """A sentence for each replication pipeline whose tables `managed_tables` cannot know."""
    return [
        f"the copies of the pipeline '{name}' are left out until a run or "
        f"`rocky discover --pipeline {name}` has listed them"
        for name in project.replications
        if project.pipeline(name).sources is None
    ]


def in_catalog(project: Project, catalog: str) -> list[Located]:
    tables = [each for each in managed_tables(project) if each.name.catalog]
    if chosen := [each for each in tables if fold(each.name.catalog) == catalog]:
        return [_only([each for each in chosen if each.name == one.name]) for one in chosen]
    available = sorted({fold(each.name.catalog) for each in tables})
    hint = "tables are found from the models' targets; set `catalog` under [target]"
    raise RunRefused(
        f"no Rocky-managed tables found in catalog '{catalog}'; available catalogs: "
        f"{', '.join(available) or 'none'}",
        hint="; ".join(undiscovered(project))
        or (did_you_mean(catalog, available, "name one of those") if available else hint),
    )


def delta_folder(project: Project, found: Located) -> Path | None:
    """None unless this is one of our own Delta tables."""
    is_ours = found.engine == DUCKDB
    return production_folder(project, found.model) if is_ours and found.model else None


def locate(project: Project, name: TableName) -> Located:
    return locate_all(project, [name])[0]


def locate_all(project: Project, names: Sequence[TableName]) -> list[Located]:
    """A table need not be a model's. A DuckDB file claims its catalogs, and a server the rest."""
    kinds, catalogs = engines(project), {fold(name.catalog) for name in names}
    reaching = [
        each
        for each in pipelines(project)
        if not each.adapter.is_local or catalogs & each.namespace.catalogs
    ]
    # A project may do nothing on a server but maintain its tables.
    with_models = (each for each in reaching if each.adapter.is_local or each.models_dir.is_dir())
    targets = [table for each in with_models for table in _targets(each)]
    return [_locate(project, name, kinds, reaching, targets) for name in names]


def _locate(
    project: Project,
    name: TableName,
    kinds: list[str],
    reaching: list[Pipeline],
    targets: list[Located],
) -> Located:
    if owned := [table for table in targets if table.name == name]:
        return _only(owned)
    catalog = fold(name.catalog)
    if files := [each for each in reaching if catalog in each.namespace.catalogs]:
        return Located(name, DUCKDB, files[0])
    servers = [each for each in reaching if not each.adapter.is_local]
    writers = {t.pipeline.name for t in targets if t.pipeline and t.name.key[0] == catalog}
    near = [e for e in servers if e.name in writers or fold(e.namespace.catalog) == catalog]
    servers = near or servers
    if len(addresses := {each.adapter.address for each in servers}) > 1:
        raise RunRefused(
            f"{name} is no model's table, and could be on {' or '.join(sorted(addresses))}",
            hint="pass --config with a project that has only its adapter",
        )
    if servers:
        return Located(name, servers[0].adapter.type, servers[0])
    if others := [kind for kind in kinds if kind != DUCKDB]:
        return Located(name, DATABRICKS if DATABRICKS in others else others[0])
    known = sorted({c for each in pipelines(project) for c in each.namespace.catalogs})
    raise RunRefused(
        f"no pipeline of this project has a catalog '{name.catalog}'",
        hint=f"the catalogs are {', '.join(known)}" if known else "declare a pipeline",
    )


def engines(project: Project) -> list[str]:
    """The types of the adapters that the project writes to."""
    adapters = project.config.adapter
    if not adapters:
        raise ProjectError(
            "the project declares no adapter, so the warehouse's dialect is unknown",
            hint='add [adapter] with type = "duckdb", "trino" or "databricks"',
            file=project.file,
        )
    named = [each.target.adapter for each in project.pipelines.values()]
    if all(name in adapters for name in named):
        return sorted({adapters[name].type for name in named})
    # The target of a pipeline type that is not built is not read, so it could be any of them.
    kinds = {each.type for each in adapters.values()}
    return sorted(kinds - _ONLY_SOURCES or kinds)


def _targets(pipeline: Pipeline) -> list[Located]:
    files = load_models(pipeline)
    # A plan that lacked the broken model's table would look complete.
    if files.errors:
        raise files.errors[0]
    models = (model for model in files.models if not model.is_ephemeral)
    return [Located(model.target, pipeline.adapter.type, pipeline, model) for model in models]


def _only(namesakes: list[Located]) -> Located:
    if len(namesakes) > 1:
        files = ", ".join(each.model.file for each in namesakes if each.model)
        raise RunRefused(
            f"{namesakes[0].name} is the target of several models: {files}",
            hint="give each a target of its own",
        )
    return namesakes[0]
