"""What loaded definitions hold of a graph, and so which edits need a reload."""

from collections.abc import Iterable

from rocky_engine import api


def outline_of(graph: api.Graph) -> str:
    """Changes with any edit after which the definitions need a reload."""
    return api.digest([(name, _place(graph, name)) for name in sorted(graph.stored)])[:16]


def misplaced(loaded: api.Graph, now: api.Graph, models: Iterable[str]) -> list[str]:
    """Those that the loaded definitions lack, or show otherwise than they are now."""
    return [name for name in models if _place(now, name) != _place(loaded, name)]


def check_edits(loaded: api.Graph, now: api.Graph, models: Iterable[str]) -> list[str]:
    """Refuse models that Dagster would file wrongly, and give warnings of those merely edited."""
    warnings = []
    if now.manifest.is_replication:
        # A copy whose source is gone fails that asset alone.
        models = filter(now.models.__contains__, models)
        if new := now.models.keys() - loaded.models.keys():
            warnings.append(
                "new source tables are not copied until you reload the code location: "
                + ", ".join(sorted(new))
            )
    for name in models:
        if _place(now, name) != _place(loaded, name):
            raise api.RockyError(
                "it is gone, or has other parents, partitions, checks or another target than "
                "when the definitions loaded",
                hint="reload the code location",
                model=name,
            )
        if now.models[name].definition_key != loaded.models[name].definition_key:
            warnings.append(
                f"model {name} was edited after the definitions loaded. The new SQL runs, but "
                "Dagster records the old code version: reload the code location"
            )
    return warnings


def _place(graph: api.Graph, name: str) -> object:
    model = graph.models.get(name)
    if model is None or model.spec.is_ephemeral:
        return None
    strategy = model.spec.strategy.partitioning
    return (
        model.spec.target.parts,
        sorted(graph.stored_parents(name)),
        sorted(table.key for table in graph.sources(name)),
        sorted((check.name, check.severity) for check in model.checks),
        strategy is not None and (strategy.granularity, strategy.first_partition),
    )
