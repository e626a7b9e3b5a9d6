"""What the project's files say of each model beyond its definition."""

from collections.abc import Iterable

from rocky_engine.hashing import digest
from rocky_engine.model.graph import Graph
from rocky_engine.severity import CheckSeverity
from rocky_engine.sql.names import fold
from rocky_engine.sql.placeholders import find_variables


def settings_keys(graph: Graph, names: Iterable[str]) -> dict[str, str]:
    """A hash of the settings that decide what each model's table holds or shows, if it has any.

    What a run is given, such as `--var` or `--env`, is no part of it.
    """
    masks = _masks(graph)
    found = {name: {**_inputs(graph, name), **masks.get(name, {})} for name in names}
    return {name: digest(settings)[:16] for name, settings in found.items() if settings}


def blocking_checks(graph: Graph, name: str) -> tuple[str, ...]:
    checks = graph.models[name].checks
    own = (check.key for check in checks if check.severity is CheckSeverity.ERROR)
    tools = (t.definition for t in graph.manifest.tool_checks.get(name, ()) if t.is_blocking)
    return tuple(key[:8] for key in (*own, *tools))


def written_keys(graph: Graph) -> dict[str, str]:
    """For each model, a hash that moves with any edit that could make it a draft."""
    settings = settings_keys(graph, graph.models)
    return {
        name: digest(model.definition_key, settings.get(name), blocking_checks(graph, name))[:32]
        for name, model in graph.models.items()
    }


def _inputs(graph: Graph, name: str) -> dict[str, object]:
    manifest = graph.manifest
    values, attached = manifest.settings.vars, manifest.adapter.attached
    specs = (part.spec for part in graph.inlined(name) if values and part.spec.is_template)
    used = {variable.name for spec in specs for variable in find_variables(spec.sql, spec.dialect)}
    catalogs = {table.key[0] for table in graph.sources(name)} if attached else set()
    settings = {
        "vars": {variable: values[variable] for variable in used & values.keys()},
        "attach": {fold(c): str(path) for c, path in attached.items() if fold(c) in catalogs},
        "retention": graph.models[name].spec.retention_days,
    }
    return {key: value for key, value in settings.items() if value}


def _masks(graph: Graph) -> dict[str, dict[str, object]]:
    """Return each model's masks. A tag inherited from a stored model counts only for that one."""
    config = graph.manifest.settings
    policy = config.mask_policy
    if not (policy.tags or any(model.spec.classification for model in graph.models.values())):
        return {}
    from rocky_engine.governance.classification import classifier_of

    classifier, stored = classifier_of(graph), set(graph.stored)
    found: dict[str, dict[str, object]] = {}
    for name in graph.stored:
        tags = (t for t in classifier.of(name).every if t.model == name or t.model not in stored)
        if masks := sorted(
            (fold(tag.column), tag.name, env, str(policy.treatment(tag.name, env)))
            for tag in tags
            for env in policy.envs
        ):
            found[name] = {"masks": masks, "masked_schema": config.classifications.masked_schema}
    return found
