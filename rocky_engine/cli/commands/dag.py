"""Show the graph of models and sources."""

from collections.abc import Iterator

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.options import ModelFlags, inert_option, model_flags
from rocky_engine.cli.output import Block, TextTable, show


@click.command("dag", cls=Command)
@model_flags
@click.option("--column-lineage", is_flag=True, help="Add the edges between columns to the JSON.")
@inert_option("--contracts")
def command(invocation: Invocation, scope: ModelFlags, column_lineage: bool) -> None:
    """Show the models and their sources, layer by layer.

    \b
    Example:
      rocky dag --output json
    """
    graphs = api.graphs_to_show(
        invocation.project, scope.pipeline, scope.models_dir, scope.variables
    )
    show(invocation, api.dag_report(graphs, column_lineage=column_lineage), _layout)


def _layout(report: api.DagReport) -> Iterator[Block]:
    nodes = {node.id: node for node in report.nodes}
    rows = [
        (
            depth,
            nodes[key].label,
            (kind := nodes[key].strategy or {"type": "source"}).get(
                "materialization", kind["type"]
            ),
            ", ".join(nodes[parent].label for parent in nodes[key].depends_on),
        )
        for depth, layer in enumerate(report.execution_layers)
        for key in layer
    ]
    yield TextTable(["LAYER", "NAME", "KIND", "READS"], rows)
