"""Points a model's SQL at the rows that a test gives, in place of what it reads."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rocky_engine.compile.graph import CompiledModel, Graph, Referent
from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.project.strategy import FullRefresh
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import TableRef


def reads(graph: Graph, model: str) -> Iterator[tuple[TableRef, Referent]]:
    """Each name in the model's SQL and in that of the ephemeral models inside it."""
    for part in graph.inlined(model):
        yield from zip(part.query.tables, part.referents, strict=True)


def label(referent: Referent) -> str:
    return referent if isinstance(referent, str) else referent.short


def resolve(graph: Graph, model: str, ref: str) -> Referent:
    """A model's name comes first. Otherwise `ref` is the end of a table's full name."""
    inputs = list(dict.fromkeys(referent for _, referent in reads(graph, model)))
    parts = tuple(map(fold, ref.split(".")))

    def is_table(referent: Referent) -> bool:
        table = graph.models[referent].spec.target if isinstance(referent, str) else referent
        return table.key[-len(parts) :] == parts

    found: list[Referent] = [
        each for each in inputs if isinstance(each, str) and fold(each) == fold(ref)
    ]
    found = found or [
        referent
        for written, referent in reads(graph, model)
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


def with_stand_ins(graph: Graph, model: str, tables: Mapping[Referent, TableName]) -> Graph:
    """The graph in which each of `tables` is a stored model, read in place of its key."""
    spec, models = graph.models[model].spec, dict[str, CompiledModel]()
    for table in tables.values():
        stored = replace(spec, name=table.table, target=table, strategy=FullRefresh())
        models[table.table] = replace(graph.models[model], spec=stored, referents=(), parents=())
    models |= graph.models
    for part in graph.inlined(model):
        referents = (tables[each].table if each in tables else each for each in part.referents)
        models[part.name] = replace(part, referents=tuple(referents))
    return replace(graph, models=models)
