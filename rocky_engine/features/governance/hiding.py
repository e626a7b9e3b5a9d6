"""Which values a command other than a run must not show."""

from collections.abc import Callable, Sequence

from rocky_engine.adapters.facts import CatalogSnapshot
from rocky_engine.governance.privacy import in_production
from rocky_engine.loaders.load import compile_pipeline, has_classified_columns
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.diagnostics import CompileError
from rocky_engine.model.graph import RelationRef

# Whether any of these models and tables has a hidden column of this name.
Hides = Callable[[Sequence[RelationRef], str], bool]


def hidden_columns(pipeline: Pipeline, catalog: CatalogSnapshot) -> Hides:
    keeps_tags = any(
        relation.stamp and relation.stamp.tags for relation in catalog.relations.values()
    )
    if not (keeps_tags or has_classified_columns(pipeline.project)):
        return lambda relations, column: False
    try:
        graph = compile_pipeline(pipeline, {}, require_values=False, write_cache=False)
    except CompileError:
        return lambda relations, column: True  # any column may be classified
    classifier = in_production(graph, catalog).with_inputs()

    def hides(relations: Sequence[RelationRef], column: str) -> bool:
        known = (
            relation
            for relation in relations
            if not isinstance(relation, str) or relation in graph.models
        )
        return any(classifier.hides(classifier.of(relation).of(column)) for relation in known)

    return hides
