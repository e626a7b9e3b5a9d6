"""`rocky state reconcile-watermark`"""

from collections.abc import Iterator

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Invocation, pass_invocation
from rocky_engine.cli.options import global_options
from rocky_engine.cli.output import Block, Table, say, show


@click.command("reconcile-watermark", short_help="Set the watermarks from the replicated tables.")
@click.option("--pipeline", metavar="NAME", required=True, help="The replication pipeline.")
@click.option(
    "--table",
    "tables",
    metavar="TABLE",
    multiple=True,
    help="Only this copy, as catalog.schema.table. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Show the values, and save none.")
@global_options
@pass_invocation
def command(invocation: Invocation, pipeline: str, tables: tuple[str, ...], dry_run: bool) -> None:
    """Set the stored watermarks from the replicated tables themselves.

    \b
    Example:
      rocky state reconcile-watermark --pipeline bronze --table shop.staging.orders
    """
    chosen, store = invocation.project.pipeline(pipeline), invocation.store(pipeline)
    show(invocation, api.reconcile(chosen, store, tables, say, dry_run=dry_run), _layout)


def _layout(report: api.ReconcileReport) -> Iterator[Block]:
    rows = [(each.table, each.previous, each.watermark or "none") for each in report.watermarks]
    yield Table(["TABLE", "WAS", "WOULD BE" if report.dry_run else "IS"], rows)
