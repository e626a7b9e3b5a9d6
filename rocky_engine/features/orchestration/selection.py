"""What selectors choose when definitions load. In a dbt project they are dbt's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rocky_engine.loaders.dbt import process
from rocky_engine.loaders.dbt.cache import DbtCache
from rocky_engine.loaders.dbt.loader import arguments_of, folder_of, start
from rocky_engine.loaders.dbt.nodes import DbtProject
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import load_project
from rocky_engine.model.graph import Graph
from rocky_engine.model.selection import select_models


class Selection(NamedTuple):
    models: tuple[str, ...]  # in build order
    excluded_tests: frozenset[str] = frozenset()  # the ids of dbt's tests that it leaves out


def selection_of(
    pipeline: Pipeline, graph: Graph, select: Sequence[str], exclude: Sequence[str]
) -> Selection:
    """dbt starts only if it has not yet been asked this about the files as they are."""
    if not (pipeline.is_dbt and (select or exclude)):
        return Selection(select_models(graph, select=select, exclude=exclude))
    flags = {"--select": select, "--exclude": exclude}
    words = [word for flag, given in flags.items() for one in given for word in (flag, one)]
    own = (model for model in graph.models.values() if not model.spec.is_external)
    # A selector also sees Rocky's models, whose files are no part of dbt's parse.
    seen = repr([(m.spec.file, m.spec.tags, m.definition_key, m.parents) for m in own])
    folder = folder_of(pipeline)
    cache = DbtCache(pipeline.project.root, folder, [*arguments_of(pipeline), *words, seen])
    if not (part := cache.parse()):
        config = pipeline.project.root / pipeline.project.file
        work = partial(_selected_part, config, pipeline.name, pipeline.tool_arguments, words)
        cache.keep_parse(part := process.call(work, folder))
    tests = {test.id for test in part.tests}
    return Selection(
        tuple(filter(part.ids.__contains__, graph.stored)),
        frozenset(test.id for test in graph.manifest.tool_tests).difference(tests),
    )


def _selected_part(
    config: Path, name: str, arguments: tuple[str, ...], selectors: list[str], send: process.Send
) -> DbtProject:
    """Return the project with only what is selected. It runs in dbt's process."""
    from rocky_engine.loaders.dbt import internals
    from rocky_engine.loaders.dbt.internals import externals

    pipeline = replace(load_project(config).pipeline(name), tool_arguments=arguments)

    def part(build: internals.Build) -> DbtProject:
        project = build.project
        if project.rocky_models:
            parsed = replace(pipeline, parsed=project)
            externals.link(build, compile_pipeline(parsed, require_values=False, write_cache=False))
        ids = build.select({})
        kept = {
            kind: tuple(node for node in getattr(project, kind) if node.id in ids)
            for kind in ("nodes", "tests", "rocky_models", "sources")
        }
        return DbtProject(**{f: getattr(project, f) for f in DbtProject.model_fields} | kept)

    return start(pipeline, [*selectors, "--log-level", "none", "--no-write-json"], part)
