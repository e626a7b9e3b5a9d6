"""Makes a dbt project's nodes the models of a manifest. They give only the graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from rocky_engine.adapters.adapter import Adapter, adapter_class, adapter_types, parse_adapter
from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.loaders.dbt import process
from rocky_engine.loaders.dbt.cache import DbtCache, Rendered
from rocky_engine.loaders.dbt.config import DbtConfig
from rocky_engine.loaders.dbt.nodes import DbtNode, DbtProject, DbtSource, DbtTest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import DBT_PROJECT
from rocky_engine.model.config import DeclaredSource
from rocky_engine.model.manifest import Manifest, ToolTargets, ToolTest
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import External
from rocky_engine.paths import label

_PRODUCTION_NAMES = ("prod", "production")


def load(pipeline: Pipeline, manifest: Manifest) -> Manifest:
    """Each model's SQL is what dbt last rendered, which is good for lineage and never judged."""
    rendered = cache_of(pipeline).rendered(pipeline.dbt_project.profile.target)
    return with_nodes(pipeline, manifest, rendered)


def with_nodes(
    pipeline: Pipeline, manifest: Manifest, rendered: Mapping[str, Rendered]
) -> Manifest:
    project = pipeline.dbt_project
    sources = {source.id: source for source in project.sources}
    models = (_model(pipeline, node, sources, rendered.get(node.id)) for node in project.nodes)
    return replace(
        manifest,
        models=tuple(models),
        targets=ToolTargets(project.profile.target, production_target(pipeline)),
        tool_tests=tuple(_test(project, test, sources) for test in project.tests),
        creates_schemas=True,
        stops_at_first_failure=False,
        no_models=ProjectError(f"the dbt project {project.name} has no model, seed or snapshot"),
    )


def _model(
    pipeline: Pipeline, node: DbtNode, sources: Mapping[str, DbtSource], rendered: Rendered | None
) -> Model:
    nodes = pipeline.dbt_project.by_id
    return Model(
        name=node.name,
        path=node.path,
        file=label(node.path, pipeline.project.root),
        sql=rendered.sql if rendered and rendered.definition == node.definition else "",
        target=node.table,
        strategy=External(
            tool="dbt", materialization=node.materialization, definition=node.definition
        ),
        dialect=pipeline.adapter.dialect,
        is_template=False,
        depends_on=tuple(nodes[key].name for key in node.parents if key in nodes),
        sources=tuple(_declared(sources[key]) for key in node.parents if key in sources),
        skip=node.skip,
        description=node.description or None,
        column_descriptions={c.name: c.description for c in node.columns if c.description},
        tags=dict.fromkeys(node.tags, ""),
    )


def _test(project: DbtProject, test: DbtTest, sources: Mapping[str, DbtSource]) -> ToolTest:
    reads = tuple(project.by_id[key].name for key in test.parents if key in project.by_id)
    return ToolTest(
        id=test.id,
        name=test.name,
        model=test.owner if test.is_attached and test.owner in reads else None,
        reads=reads,
        sources=tuple(sources[key].table for key in test.parents if key in sources),
        is_blocking=not test.is_warning,
        description=test.description,
        definition=test.definition,
    )


def _declared(source: DbtSource) -> DeclaredSource:
    return DeclaredSource.model_construct(
        catalog=source.catalog, schema_name=source.schema_name, table=source.identifier
    )


def config_of(pipeline: Pipeline) -> DbtConfig:
    return cast(DbtConfig, pipeline.config)


def production_target(pipeline: Pipeline) -> str | None:
    """Return the output that is production: the configured one, `prod`, or the only one."""
    targets = pipeline.dbt_project.profile.targets
    configured = config_of(pipeline).production_target
    if configured and configured not in targets:
        raise ProjectError(
            f"`production_target` names '{configured}', which the dbt profile does not have",
            hint=did_you_mean(configured, targets, f"use one of {', '.join(targets)}"),
            file=pipeline.project.file,
        )
    usual = (name for name in targets if name.lower() in _PRODUCTION_NAMES or len(targets) == 1)
    return configured or next(usual, None)


def folder_of(pipeline: Pipeline) -> Path:
    folder = pipeline.project.path(config_of(pipeline).project_dir)
    if not (folder / DBT_PROJECT).is_file():
        raise ProjectError(
            f"{folder} has no {DBT_PROJECT}",
            hint=f"correct `project_dir` of the pipeline {pipeline.name}",
            file=pipeline.project.file,
        )
    return folder


def arguments_of(pipeline: Pipeline) -> list[str]:
    """Return dbt's flags that decide what it parses. Of two of a kind, it takes the later."""
    folder = config_of(pipeline).profiles_dir
    configured = ["--profiles-dir", str(pipeline.project.path(folder))] if folder else []
    return [*configured, *pipeline.tool_arguments]


def cache_of(pipeline: Pipeline) -> DbtCache:
    return DbtCache(pipeline.project.root, folder_of(pipeline), arguments_of(pipeline))


def parse(pipeline: Pipeline) -> DbtProject:
    """Return the project as dbt parses it. dbt starts only if a file or a variable has changed."""
    cache = cache_of(pipeline)
    if known := cache.parse():
        return known
    project = process.call(partial(_parse, arguments_of(pipeline)), folder_of(pipeline))
    cache.keep_parse(project)
    return project


def _parse(arguments: list[str], send: process.Send) -> DbtProject:
    from rocky_engine.loaders.dbt import internals

    # The files that a run of dbt has left, such as its manifest, stay as they are.
    quiet = ["--log-level", "none", "--no-write-json"]
    return internals.build([*arguments, *quiet], lambda build: build.project)


def adapter_of(pipeline: Pipeline) -> Adapter:
    """Return our adapter for the warehouse of dbt's profile."""
    profile = pipeline.dbt_project.profile
    if profile.adapter is None:
        able = (name for name in adapter_types() if adapter_class(name).reads_profiles)
        raise ProjectError(
            f"the dbt target {profile.target} is on {profile.type}, where Rocky cannot yet tell "
            "what has changed",
            hint=f"run it with `dbt build`; dbt projects work here on {', '.join(able)}",
        )
    return pipeline.project.bind(parse_adapter(dict(profile.adapter)))
