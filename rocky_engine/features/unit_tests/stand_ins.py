"""Points a model's SQL at the rows that a test gives, in place of what it reads."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.model.graph import CompiledModel, Graph, RelationRef
from rocky_engine.model.strategy import FullRefresh
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import TableRef


def reads(graph: Graph, model: str) -> Iterator[tuple[TableRef, RelationRef]]:
    """Each name in the model's SQL and in that of the ephemeral models inside it."""
    for part in graph.inlined(model):
        yield from zip(part.query.tables, part.relations, strict=True)


def label(relation: RelationRef) -> str:
    return relation if isinstance(relation, str) else relation.short


def resolve(graph: Graph, model: str, ref: str) -> RelationRef:
    """A model's name comes first. Otherwise `ref` is the end of a table's full name."""
    inputs = list(dict.fromkeys(relation for _, relation in reads(graph, model)))
    parts = tuple(map(fold, ref.split(".")))

    def is_table(relation: RelationRef) -> bool:
        table = graph.models[relation].spec.target if isinstance(relation, str) else relation
        return table.key[-len(parts) :] == parts

    found: list[RelationRef] = [
        relation for relation in inputs if isinstance(relation, str) and fold(relation) == fold(ref)
    ]
    found = found or [
        relation
        for written, relation in reads(graph, model)
        if tuple(map(fold, written.parts)) == parts
    ]
    found = list(dict.fromkeys(found or filter(is_table, inputs)))
    if len(found) == 1:
        return found[0]
    if found:
        choices = ", ".join(map(str, found))
        raise ProjectError(f"the given '{ref}' fits several tables", hint=f"write one of {choices}")
    names = list(map(label, inputs))
    otherwise = f"it reads {', '.join(names)}" if names else "it reads no table; remove the given"
    raise ProjectError(
        f"the test gives rows for '{ref}', which model {model} does not read",
        hint=did_you_mean(ref, names, otherwise),
    )


def with_stand_ins(graph: Graph, model: str, tables: Mapping[RelationRef, TableName]) -> Graph:
    """The graph in which each of `tables` is a stored model, read in place of its key."""
    spec, models = graph.models[model].spec, dict[str, CompiledModel]()
    for table in tables.values():
        stored = replace(spec, name=table.table, target=table, strategy=FullRefresh())
        models[table.table] = replace(graph.models[model], spec=stored, relations=(), parents=())
    models |= graph.models
    for part in graph.inlined(model):
        relations = (tables[read].table if read in tables else read for read in part.relations)
        models[part.name] = replace(part, relations=tuple(relations))
    return replace(graph, models=models)
