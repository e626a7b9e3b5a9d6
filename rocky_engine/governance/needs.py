"""Tells whether a project needs governance at all. One that does not never imports the rest."""

from collections.abc import Iterable

from rocky_engine.adapters.facts import CatalogSnapshot
from rocky_engine.documents import Value
from rocky_engine.model.graph import Graph
from rocky_engine.model.masks import MASKED_ALIAS


class Governed(Value):
    """What the governance pass changed."""

    env: str | None
    views_published: tuple[str, ...]
    views_dropped: tuple[str, ...]
    retention_set: tuple[str, ...]  # models

    @staticmethod
    def joined(passes: "Iterable[Governed | None]") -> "Governed | None":
        made = [one for one in passes if one]
        changes = {
            field: tuple(dict.fromkeys(item for one in made for item in getattr(one, field)))
            for field in Governed.model_fields.keys() - {"env"}
        }
        return Governed(env=made[0].env, **changes) if made else None


def has_tags(graph: Graph, catalog: CatalogSnapshot) -> bool:
    """Return whether anything is classified, or a table keeps a tag from an earlier build."""
    return bool(
        graph.manifest.settings.mask_policy.tags
        or any(model.spec.classification for model in graph.models.values())
        or any(relation.stamp and relation.stamp.tags for relation in catalog.relations.values())
    )


def has_rules(graph: Graph, catalog: CatalogSnapshot) -> bool:
    """Return whether there are tags or retention to apply, or masked views left to drop."""
    return (
        has_tags(graph, catalog)
        or any(model.spec.is_governed for model in graph.models.values())
        or any(MASKED_ALIAS in (view.definition or "") for view in catalog.relations.values())
    )
