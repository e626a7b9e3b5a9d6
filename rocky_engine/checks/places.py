"""Says where a failed check is declared, and where its model is."""

from rocky_engine.model.graph import Graph
from rocky_engine.places import place_in
from rocky_engine.severity import FRESHNESS
from rocky_engine.state.records import CheckResult


def with_places(graph: Graph, name: str, result: CheckResult) -> CheckResult:
    """Return a failed result with the places that it has in today's files."""
    if result.passed or name not in graph.models:
        return result
    model, manifest = graph.models[name], graph.manifest
    spec, tool_checks = model.spec, manifest.tool_checks.get(name, ())
    own = next((check.setting for check in model.checks if check.name == result.name), FRESHNESS)
    if test := next((test for test in tool_checks if test.name == result.name), None):
        place = place_in(test.file)
    elif spec.follows:
        place = place_in(manifest.file, key=f"pipeline.{manifest.name}.checks.{result.kind}")
    elif own == FRESHNESS and not spec.freshness:
        place = place_in(manifest.file, key=FRESHNESS)
    else:
        place = spec.place_of(own)
    model_place = None if spec.follows else place_in(spec.file)
    return result.model_copy(update={"place": place, "model_place": model_place})
