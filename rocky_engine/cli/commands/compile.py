"""`rocky compile`"""

from collections.abc import Iterator
from pathlib import Path

import click

from rocky_engine.cli.context import (
    Invocation,
    global_options,
    inert_option,
    pass_invocation,
    pipeline_options,
)
from rocky_engine.cli.output import Block, Table, say, show
from rocky_engine.reports.compile import CompileReport, compile_report


@click.command("compile")
@pipeline_options
@click.option("--model", metavar="NAME", help="Show only this model.")
@inert_option("--contracts")
@global_options
@pass_invocation
def command(
    invocation: Invocation,
    pipeline: str | None,
    models_dir: Path | None,
    variables: dict[str, str],
    model: str | None,
) -> None:
    """Check the models and list them. Opens no warehouse.

    \b
    Example:
      rocky compile --var region=eu
    """
    report = compile_report(invocation.project.pipeline(pipeline, models_dir), variables, model)
    for diagnostic in report.diagnostics:
        say(f"{diagnostic.severity.lower()}: {diagnostic}")
    show(invocation, report, _layout)
    raise SystemExit(int(report.has_errors))


def _layout(report: CompileReport) -> Iterator[Block]:
    rows = [
        (
            model.name,
            model.strategy["type"],
            f"{model.target.schema_name}.{model.target.table}",
            ", ".join(model.depends_on),
        )
        for model in report.models_detail
    ]
    yield Table(["MODEL", "STRATEGY", "TARGET", "DEPENDS ON"], rows)
    if not report.has_errors:
        yield f"{report.models} models in {report.execution_layers} layers."
