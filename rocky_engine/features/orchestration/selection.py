"""What selectors choose when definitions load. In a dbt project they are dbt's."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rocky_engine.loaders.dbt import process
from rocky_engine.loaders.dbt.cache import DbtCache
from rocky_engine.loaders.dbt.loader import arguments_of, folder_of
from rocky_engine.loaders.dbt.nodes import DbtProject
from rocky_engine.loaders.pipeline import Pipeline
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
    arguments = arguments_of(pipeline)
    for flag, selectors in (("--select", select), ("--exclude", exclude)):
        arguments += (word for selector in selectors for word in (flag, selector))
    cache = DbtCache(pipeline.project.root, folder_of(pipeline), arguments)
    if not (part := cache.parse()):
        part = process.call(partial(_selected_part, arguments), folder_of(pipeline))
        cache.keep_parse(part)
    names, tests = {node.name for node in part.nodes}, {test.id for test in part.tests}
    return Selection(
        tuple(filter(names.__contains__, graph.stored)),
        frozenset(test.id for test in graph.manifest.tool_tests).difference(tests),
    )


def _selected_part(arguments: list[str], send: process.Send) -> DbtProject:
    from rocky_engine.loaders.dbt import internals

    def part(build: internals.Build) -> DbtProject:
        project, ids = build.project, build.select({})
        nodes = tuple(node for node in project.nodes if node.id in ids)
        tests = tuple(test for test in project.tests if test.id in ids)
        return project.model_copy(update={"nodes": nodes, "tests": tests, "sources": ()})

    return internals.build([*arguments, "--log-level", "none", "--no-write-json"], part)
