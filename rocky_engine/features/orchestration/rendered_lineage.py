"""The column lineage of a model whose SQL another tool renders only as the run reaches it."""

from collections.abc import Sequence
from dataclasses import replace

from rocky_engine.errors import SqlError
from rocky_engine.model.graph import CompiledModel, Graph, RelationRef
from rocky_engine.model.lineage import ColumnLineage
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import EVERY_COLUMN, Output, Query
from rocky_engine.state.records import Execution

# A column, a table that it comes from, and the column there.
ColumnOrigin = tuple[str, RelationRef, str]


class RenderedLineage:
    """It must hear of each model that finishes, so that it knows the columns of parents."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._before = graph, ColumnLineage(graph)
        self._columns: dict[str, Sequence[str]] = {}
        self.rendered: dict[str, str] = {}  # without an entry, an earlier run's SQL stands

    def finished(self, execution: Execution, columns: Sequence[str]) -> tuple[ColumnOrigin, ...]:
        name = execution.model_name
        model, self._columns[name] = self._graph.models[name], columns
        if not model.spec.is_external:
            return ()
        sql, query = self.rendered.get(name), model.query
        try:
            query = model.spec.dialect.analyze(sql) if sql and sql != model.spec.sql else query
        except SqlError:
            return ()
        parents = {parent: self._as_table(parent) for parent in model.parents}
        by_table = {fold(str(parent.spec.target)): parent.name for parent in parents.values()}
        by_table |= {fold(read.table): read.upstream for read in execution.deferred}

        def relation(parts: tuple[str, ...]) -> RelationRef:
            tables = self._graph.manifest.adapter.namespace.candidates(parts)
            return next(filter(None, (by_table.get(fold(str(t))) for t in tables)), tables[0])

        relations = tuple(relation(table.parts) for table in query.tables)
        models = parents | {name: replace(model, query=query, relations=relations)}
        lineage = ColumnLineage(replace(self._graph, models=models))
        return tuple(
            (column, parent, origin)
            for column in columns
            for parent, origin in lineage.stored_origins(name, column)
            if origin != EVERY_COLUMN
        )

    def _as_table(self, name: str) -> CompiledModel:
        """Return the model with its columns, and with nothing above it."""
        columns = self._columns.get(name) or self._before.columns(name)
        outputs = tuple(Output(column, frozenset()) for column in columns)
        query = Query("", "", (), (), (), (), outputs, frozenset())
        return replace(self._graph.models[name], query=query, relations=())
