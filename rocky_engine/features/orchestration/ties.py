"""Which models an orchestrator must keep in one step, because a check concerns them together."""

from collections.abc import Iterator

from rocky_engine.checks.evaluation import is_blocking
from rocky_engine.model.graph import Graph, reachable


def tied_models(graph: Graph) -> Iterator[tuple[str, str]]:
    """Yield the pairs that only one run builds and checks in the right order.

    A check that reads an ancestor ties nothing, since that is built first anyway.
    """
    for name in graph.stored:
        model = graph.models[name]
        tests = graph.manifest.tool_checks.get(name, ())
        if read := {*model.compared_with, *(other for test in tests for other in test.reads)}:
            yield from ((name, other) for other in read - reachable([name], graph.parents))
        # A view shows its parents' rows at once, so its checks decide whether those are published.
        if model.spec.is_view and any(map(is_blocking, model.checks)):
            yield from ((name, other) for other in graph.behind(name))
    for test in graph.manifest.tool_tests:
        if not test.model:
            yield from zip(test.reads, test.reads[1:], strict=False)
