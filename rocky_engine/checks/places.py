"""Says where a failed check is declared, and where its model is."""

from rocky_engine.model.graph import Graph
from rocky_engine.places import place_in
from rocky_engine.severity import FRESHNESS
from rocky_engine.state.records import CheckResult


def with_places(graph: Graph, name: str, result: CheckResult) -> CheckResult:
    """Return a failed result with the places that it has in today's files."""
    if result.passed:
        return result
    model, manifest = graph.models.get(name), graph.manifest
    tool_tests = (*manifest.tool_checks.get(name, ()), *manifest.tool_tests)
    test = next((test for test in tool_tests if test.name == result.name), None)
    if model is None:  # a source
        return result.model_copy(update={"place": test and place_in(test.file)})
    spec = model.spec
    own = next((check.setting for check in model.checks if check.name == result.name), None)
    if test and not own:
        place = place_in(test.file)
    elif spec.follows:
        place = place_in(manifest.file, key=f"pipeline.{manifest.name}.checks.{result.kind}")
    elif not own and not spec.freshness:
        place = place_in(manifest.file, key=FRESHNESS)
    else:
        place = spec.place_of(own or FRESHNESS)
    model_place = None if spec.follows else place_in(spec.file)
    return result.model_copy(update={"place": place, "model_place": model_place})
