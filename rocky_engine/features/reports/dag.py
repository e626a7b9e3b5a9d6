"""`rocky dag`: the models and their sources as nodes and edges."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from rocky_engine.documents import Document, Value
from rocky_engine.features.reports.compile import FreshnessLimits, ModelDetail, TableLocation
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.graph import Graph, in_layers
from rocky_engine.model.lineage import ColumnLineage, LineageEdge
from rocky_engine.model.strategy import Strategy
from rocky_engine.sql.names import TableName

_GRANULARITIES = {"hour": "hourly", "day": "daily", "month": "monthly", "year": "yearly"}


class PartitionShape(Value):
    granularity: str
    first_partition: str | None

    @classmethod
    def of(cls, strategy: Strategy) -> "PartitionShape | None":
        if (partitioning := strategy.partitioning) is None:
            return None
        granularity = _GRANULARITIES[partitioning.granularity]
        return cls(granularity=granularity, first_partition=partitioning.first_partition)


class DagNode(Value):
    id: str
    kind: str
    label: str
    pipeline: str | None = None
    target: TableLocation
    strategy: dict[str, Any] | None = None
    freshness: FreshnessLimits | None = None
    partition_shape: PartitionShape | None = None
    depends_on: tuple[str, ...] = ()


class Dependency(Value):
    source: str = Field(serialization_alias="from")
    to: str
    edge_type: str = "data"


class DagSummary(Value):
    total_nodes: int
    total_edges: int
    execution_layers: int
    counts_by_kind: dict[str, int]


class DagReport(Document):
    command: str = "dag"
    nodes: tuple[DagNode, ...]
    edges: tuple[Dependency, ...]
    execution_layers: list[list[str]]
    summary: DagSummary
    column_lineage: tuple[LineageEdge, ...] | None


def graphs_to_show(
    project: Project, pipeline: str | None, models_dir: Path | None, variables: Mapping[str, str]
) -> list[Graph]:
    """Return the graph of the pipeline or folder that was asked for, or else of every pipeline."""
    every = [] if pipeline or models_dir else [*project.replications, *project.transformations]
    names: Sequence[str | None] = every or [pipeline]
    return [
        compile_pipeline(project.pipeline(name, models_dir), variables, require_values=False)
        for name in names
    ]


def _kinds(graph: Graph) -> dict[str, str]:
    return {
        name: "seed" if model.spec.seed else "load" if model.spec.follows else "transformation"
        for name, model in graph.models.items()
    }


def dag_report(graphs: Sequence[Graph], *, column_lineage: bool = False) -> DagReport:
    nodes: dict[str, DagNode] = {}
    # A name is unique only within its pipeline.
    uses = Counter(name for graph in graphs for name in graph.models)
    replicated: dict[TableName, str] = {}
    for graph in sorted(graphs, key=lambda graph: "load" not in _kinds(graph).values()):
        scope, kinds = f"{graph.manifest.name}.", _kinds(graph)
        ids = {n: f"{kinds[n]}:{scope if uses[n] > 1 else ''}{n}" for n in graph.models}
        for name, model in graph.models.items():
            read = graph.sources(name, own=True)
            sources = {replicated.get(table) or f"source:{table}".lower(): table for table in read}
            if model.spec.follows:
                replicated[model.spec.target] = ids[name]
            for key, table in sources.items():
                source = DagNode(
                    id=key, kind="source", label=str(table), target=TableLocation.of(table)
                )
                nodes.setdefault(key, source)
            detail = ModelDetail.of(model)
            nodes[ids[name]] = DagNode(
                id=ids[name],
                kind=kinds[name],
                label=name,
                pipeline=graph.manifest.name,
                target=detail.target,
                strategy=detail.strategy,
                freshness=detail.freshness,
                partition_shape=PartitionShape.of(model.spec.strategy),
                depends_on=(*(ids[parent] for parent in model.parents), *sources),
            )
    edges = [Dependency(source=up, to=key) for key, node in nodes.items() for up in node.depends_on]
    layers = in_layers({key: node.depends_on for key, node in nodes.items()})
    columns = (edge for graph in graphs for edge in ColumnLineage(graph).edges(graph.models))
    return DagReport(
        nodes=tuple(nodes.values()),
        edges=tuple(edges),
        execution_layers=layers,
        summary=DagSummary(
            total_nodes=len(nodes),
            total_edges=len(edges),
            execution_layers=len(layers),
            counts_by_kind=Counter(node.kind for node in nodes.values()),
        ),
        column_lineage=tuple(columns) if column_lineage else None,
    )
