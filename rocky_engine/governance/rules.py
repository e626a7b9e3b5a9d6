"""What compiling and a run refuse or warn of in the models' classifications and retention."""

from collections.abc import Collection, Iterable, Iterator

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import BuildError, did_you_mean
from rocky_engine.governance.classification import Classifier
from rocky_engine.model.diagnostics import Code, Diagnostic
from rocky_engine.model.graph import Graph
from rocky_engine.model.lineage import ColumnLineage
from rocky_engine.model.model import Model
from rocky_engine.sql.names import TableName, fold


def check(graph: Graph) -> Iterator[Diagnostic]:
    lineage, known = ColumnLineage(graph), graph.manifest.settings.mask_policy.tags
    for model in (compiled.spec for compiled in graph.models.values()):
        for column, tag in model.classification.items():
            if tag not in known:
                add = "give it one under [mask], or list it in [classifications] allow_unmasked"
                message = f"the tag '{tag}' of column {column} has no mask"
                hint = did_you_mean(tag, known, add)
                yield Diagnostic.about(model, Code.UNMASKED_TAG, message, hint)
            # A snapshot has columns that its query lacks.
            if not lineage.may_have(model.name, column) and not model.strategy.added_columns:
                hint = did_you_mean(column, lineage.named_columns(model.name), "remove it there")
                message = f"[classification] names the column '{column}', which is not selected"
                yield Diagnostic.about(model, Code.UNKNOWN_CLASSIFIED_COLUMN, message, hint)
        for message, hint in _without_effect(graph, model):
            yield Diagnostic.about(model, Code.IGNORED_SETTING, message, hint)
        yield from _without_masked_view(graph, model)
    yield from revealing_pivots(graph, Classifier.alone(graph))
    yield from colliding_views(graph, masked_views(graph))


def revealing_pivots(graph: Graph, classifier: Classifier) -> Iterator[Diagnostic]:
    """Yield an error for each PIVOT on classified values. No mask covers a column's name."""
    for name, model in graph.models.items():
        if classifier.hides(tags := classifier.of_column_names(name)):
            columns = ", ".join(sorted({f"{tag.model}.{tag.column}" for tag in tags}))
            yield Diagnostic.about(
                model.spec,
                Code.CLASSIFIED_PIVOT,
                f"its PIVOT would name columns after the values of {columns}, which are classified",
                "list the values that may be names, as in IN ('a', 'b'), or group by that column",
            )


def _without_effect(graph: Graph, model: Model) -> Iterator[tuple[str, str]]:
    adapter = graph.manifest.adapter
    because = "is accepted but has no effect, because"
    if model.retention_days and not model.strategy.delta_table:
        if adapter.can(Capability.LOCAL_FILES):
            hint = "use the content_addressed strategy, or remove it"
            yield f"`retention` {because} this is no Delta table", hint
        elif not adapter.can(Capability.RETENTION):
            yield f"`retention` {because} the {adapter.type} adapter sets none", "remove it"
        elif model.is_view or model.is_ephemeral:
            yield f"`retention` {because} this is no table", "remove it"


def _without_masked_view(graph: Graph, model: Model) -> Iterator[Diagnostic]:
    """Yield an error if a wanted view cannot exist, or a warning if policies mask instead."""
    adapter, config = graph.manifest.adapter, graph.manifest.settings
    wants_view = model.classification and config.classifications.masked_schema
    if wants_view and not adapter.can(Capability.MASKED_VIEWS):
        message = f"`masked_schema` has no effect: the {adapter.type} adapter has no masked views"
        if adapter.can(Capability.MASKING_POLICIES):
            code, hint = Code.IGNORED_SETTING, "its columns get masking policies"
        else:
            code, hint = Code.UNMET_GUARD, "remove it, and mask the columns in the warehouse"
        yield Diagnostic.about(model, code, message, hint)


def masked_views(graph: Graph, classified: Iterable[str] | None = None) -> dict[str, TableName]:
    """Return the name of each classified model's masked view in production.

    By default, those are the models that this pipeline's own files show to be classified.
    """
    template = graph.manifest.settings.classifications.masked_schema
    if not (template and graph.manifest.adapter.can(Capability.MASKED_VIEWS)):
        return {}
    return {
        name: TableName(catalog, template.replace("{schema}", schema), table)
        for name in (Classifier.alone(graph).classified if classified is None else classified)
        for catalog, schema, table in [graph.models[name].spec.target.parts]
    }


def colliding_views(graph: Graph, views: dict[str, TableName]) -> Iterator[Diagnostic]:
    if not views:
        return
    taken: dict[TableName, str] = {}
    for source in graph.declared_tables(graph.manifest.sources):
        taken[source] = "a declared source"
    for name in graph.models:
        taken |= dict.fromkeys(graph.sources(name), f"a source of model {name}")
    for table, name in (graph.neighbours | graph.owners).items():
        taken[table] = f"the target of model {name}"
    for name, view in views.items():
        if view in taken:
            yield Diagnostic.about(
                graph.models[name].spec,
                Code.DUPLICATE,
                f"its masked view would be {view}, which is {taken[view]}",
                'give masked views names of their own, as masked_schema = "masked_{schema}" does',
            )
        taken[view] = f"also the masked view of model {name}"


def tagged_but_absent(model: Model, columns: Collection[str]) -> Iterator[str]:
    """Yield the tagged names that are no column. A typo would leave the real one unmasked."""
    present = set(map(fold, columns))
    return (column for column in model.classification if fold(column) not in present)


def no_such_column(column: str, columns: Collection[str]) -> BuildError:
    return BuildError(
        f"[classification] names the column '{column}', which the table lacks",
        hint=did_you_mean(column, columns, "correct or remove it there"),
    )
