"""Delete a Delta or Iceberg table's old rows."""

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.maintaining import apply_subcommand, catalog_option, dry_run_option, show_plan


@click.command("archive", cls=Command)
@click.argument("words", nargs=-1, metavar="[apply PLAN_ID]")
@click.option(
    "--older-than",
    metavar="DURATION",
    help="Delete rows older than this: 90d, 6m or 1y. Required for a plan.",
)
@click.option("--model", "table", metavar="TABLE", help="One table, as catalog.schema.table.")
@catalog_option
@click.option(
    "--column",
    metavar="NAME",
    default=api.DEFAULT_TIME_COLUMN,
    show_default=True,
    help="The date or timestamp that gives a row's age.",
)
@dry_run_option
def command(
    invocation: Invocation,
    words: tuple[str, ...],
    older_than: str | None,
    table: str | None,
    catalog: str | None,
    column: str,
    dry_run: bool,
) -> None:
    """Plan to delete the old rows of a Delta or Iceberg table, for good.

    No row is deleted until `apply` is given the plan's id.

    \b
    Examples:
      rocky archive --model shop.lake.events --older-than 90d --column happened_at
      rocky archive apply PLAN_ID
    """
    if words[:1] == ("apply",):
        apply_subcommand(invocation, words, api.ArchivePlan)
        return
    if words:
        raise click.UsageError(f"unexpected argument {words[0]!r}; name a table with --model")
    if older_than is None:
        raise click.UsageError("--older-than is required, as in --older-than 90d")
    plan = api.plan_archive(
        invocation.project, older_than, table=table, catalog=catalog, column=column, dry_run=dry_run
    )
    show_plan(invocation, plan)
