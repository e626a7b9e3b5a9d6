"""Points a graph at other tables than the sources that its SQL names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from rocky_engine.model.graph import Check, CompiledModel, Graph
from rocky_engine.sql.names import TableName
from rocky_engine.sql.rewrite import redirect

Reader = TypeVar("Reader", CompiledModel, Check)


def with_sources_at(graph: Graph, tables: Mapping[TableName, TableName]) -> Graph:
    """Return the graph with each of these sources replaced by the table that it maps to.

    The keys stay as they are. The gate tells the tables apart, as it does deferred ones.
    """
    manifest = graph.manifest

    def moved(reader: Reader) -> Reader:
        now = [
            tables.get(read) if isinstance(read, TableName) else None for read in reader.relations
        ]
        if not any(now):
            return reader
        names = [table.parts if table else None for table in now]
        sql = redirect(reader.query, names, manifest.root, manifest.adapter.dialect)
        relations = tuple(new or old for new, old in zip(now, reader.relations, strict=True))
        return replace(reader, query=manifest.adapter.dialect.analyze(sql), relations=relations)

    models = {
        name: replace(moved(model), checks=tuple(map(moved, model.checks)))
        for name, model in graph.models.items()
    }
    return replace(graph, models=models)
