"""Chooses which of dbt's tests one step of an orchestrator's run includes."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

from rocky_engine.model.graph import Graph
from rocky_engine.model.manifest import ToolTest
from rocky_engine.run.options import RunOptions


@dataclass(frozen=True)
class TestLimits:
    """What decides whether a step runs a test that is no check, and so cannot be deselected."""

    excluded: Set[str] = frozenset()  # the ids that the assets' selectors left out
    detached: Set[str] = frozenset()  # the ids of those that have a model, and yet no check
    pending: Set[str] = frozenset()  # the models of later steps, and those left out as drafts


def tests_of_step(
    graph: Graph, options: RunOptions, checks: Mapping[str, Collection[str]], limits: TestLimits
) -> tuple[str, ...]:
    """Return the ids of the selected checks, and of the other tests that go with the models.

    Such a test goes with any model that it reads. One that reads only sources goes with their
    readers, and if they have none, with a run of the whole project.
    """
    models = graph.models.keys() & options.models
    sources = {table for name in models for table in graph.sources(name)}
    read_by_any = {table for name in graph.stored for table in graph.sources(name)}
    ends_whole_run = not limits.pending and models | options.other_steps >= {*graph.stored}

    def is_included(test: ToolTest) -> bool:
        if test.model and test.id not in limits.detached:
            return test.name in checks.get(test.model, ())
        if test.id in limits.excluded or not limits.pending.isdisjoint(test.reads):
            return False
        if test.reads:
            return not models.isdisjoint(test.reads)
        if read_by_any.isdisjoint(test.sources):
            return ends_whole_run
        return not sources.isdisjoint(test.sources)

    return tuple(test.id for test in graph.manifest.tool_tests if is_included(test))
