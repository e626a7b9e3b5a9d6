"""`rocky lineage`: where a model's columns come from, and where they go."""

from collections.abc import Collection
from typing import Literal

from rocky_engine.documents import Document, Value
from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.model.graph import Graph, reachable
from rocky_engine.model.lineage import ColumnLineage, ColumnRef, LineageEdge


class NamedColumn(Value):
    name: str


class ModelLineage(Document):
    command: str = "lineage"
    model: str
    columns: tuple[NamedColumn, ...]
    upstream: tuple[str, ...]
    downstream: tuple[str, ...]
    edges: tuple[LineageEdge, ...]
    # What the gate watches in each direct input, filters and join keys included. "*" is all.
    reads: dict[str, tuple[str, ...]]


class ColumnTrace(Document):
    command: str = "lineage"
    model: str
    column: str
    direction: Literal["upstream", "downstream"]
    trace: tuple[LineageEdge, ...]


def model_lineage(graph: Graph, name: str) -> ModelLineage:
    """Return where a model's columns come from, and which columns it reads."""
    model, lineage = graph.find(name), ColumnLineage(graph)
    _require_rendered(graph, [model.name])
    reads = lineage.reads(model.name)
    return ModelLineage(
        model=model.name,
        columns=tuple(NamedColumn(name=column) for column in lineage.columns(model.name)),
        upstream=tuple(dict.fromkeys([*model.parents, *reads])),
        downstream=tuple(graph.children[model.name]),
        edges=tuple(lineage.edges([model.name])),
        reads=reads,
    )


def column_trace(graph: Graph, name: str, column: str, *, downstream: bool = False) -> ColumnTrace:
    """Return the edges from a column back to its sources, or on to its readers."""
    model, lineage = graph.find(name), ColumnLineage(graph)
    edges = graph.children if downstream else graph.parents
    _require_rendered(graph, reachable([model.name], edges))
    if not lineage.may_have(model.name, column):
        known = lineage.columns(model.name)
        raise ProjectError(
            f"it has no column '{column}'",
            hint=did_you_mean(column, known, f"its columns are {', '.join(known)}"),
            model=model.name,
        )
    column = lineage.spelled(model.name, column)
    start = ColumnRef(model=model.name, column=column)
    if downstream:
        below = reachable([model.name], graph.children)
        trace = lineage.downstream(start, [other for other in graph.models if other in below])
    else:
        trace = lineage.upstream(start)
    direction: Literal["upstream", "downstream"] = "downstream" if downstream else "upstream"
    return ColumnTrace(model=model.name, column=column, direction=direction, trace=tuple(trace))


def _require_rendered(graph: Graph, names: Collection[str]) -> None:
    for spec in (model.spec for name, model in graph.models.items() if name in names):
        if spec.is_external and not spec.sql and spec.path.suffix != ".csv":
            raise ProjectError(
                "its SQL is not known, as no run has rendered it since its last edit",
                hint="`rocky run` renders it, and so does `rocky run --dry-run` once the database "
                "exists",
                file=spec.file,
                model=spec.name,
            )
