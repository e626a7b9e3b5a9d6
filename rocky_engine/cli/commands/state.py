"""`rocky state`"""

from collections.abc import Iterator
from pathlib import Path

import click

from rocky_engine import api
from rocky_engine.cli.commands import state_schedule, state_watermark
from rocky_engine.cli.invocation import Invocation, pass_invocation
from rocky_engine.cli.options import STORE, global_options
from rocky_engine.cli.output import Block, Table, show

_dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and delete nothing.")


def _a_file(_: click.Context, __: click.Parameter, address: api.StoreAddress) -> Path:
    if not isinstance(address, Path):
        raise click.BadParameter("it must be a file; name a PostgreSQL store with --state-path")
    if address.is_dir():
        raise click.BadParameter(f"{address} is a directory")
    return address


_file_argument = click.argument("file", type=STORE, callback=_a_file)


@click.group("state", invoke_without_command=True)
@global_options
@click.pass_context
def command(ctx: click.Context) -> None:
    """Work with the state store. Alone, it is `state show`.

    \b
    Example:
      rocky state
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(show_store)


@command.command("show")
@global_options
@pass_invocation
def show_store(invocation: Invocation) -> None:
    """Show where the state store is and what it holds.

    \b
    Example:
      rocky state show
    """
    show(invocation, api.state_report(invocation.store()), _contents)


@command.command("export")
@_file_argument
@global_options
@pass_invocation
def export(invocation: Invocation, file: Path) -> None:
    """Copy the state store to the SQLite file FILE. Safe while a run is writing to it.

    \b
    Example:
      rocky state export prod-state.db
    """
    exported = api.export_state(invocation.store(), file)
    show(invocation, exported, lambda done: [f"Copied {done.state_path} to {done.destination}."])


@command.command("import")
@_file_argument
@click.option("--replace", is_flag=True, help="Discard what the state store holds now.")
@global_options
@pass_invocation
def import_file(invocation: Invocation, file: Path, replace: bool) -> None:
    """Fill the state store from the SQLite file FILE. The next run skips as it would have.

    \b
    Example:
      rocky --state-path copy.db state import prod-state.db
    """
    imported = api.import_state(file, invocation.store(), replace=replace)
    show(invocation, imported, lambda done: [f"Copied {done.source} to {done.state_path}."])


@command.command("clear-schema-cache")
@_dry_run_option
@global_options
@pass_invocation
def clear_cache(invocation: Invocation, dry_run: bool) -> None:
    """Forget the column types that runs have cached.

    \b
    Example:
      rocky state clear-schema-cache --dry-run
    """
    show(invocation, api.clear_schema_cache(invocation.store(), dry_run=dry_run), _cleared)


@command.group("retention")
@global_options
def retention() -> None:
    """Delete old history, as [state.retention] says.

    \b
    Example:
      rocky state retention sweep
    """


@retention.command("sweep", short_help="Delete old history.")
@_dry_run_option
@global_options
@pass_invocation
def sweep(invocation: Invocation, dry_run: bool) -> None:
    """Delete old history, except what skipping, deferring and idempotency keys need.

    \b
    Example:
      rocky state retention sweep --dry-run
    """
    config = invocation.project.config.state
    show(invocation, api.sweep_store(invocation.store(), config, dry_run=dry_run), _swept)


command.add_command(state_schedule.command)
command.add_command(state_watermark.command)


def _contents(report: api.StateReport) -> Iterator[Block]:
    if report.counts is None:
        yield f"Nothing to show: {report.message}."
        return
    yield f"{report.state_path} (schema version {report.schema_version_on_disk})"
    yield Table(["RECORDS", "COUNT"], list(report.counts.items()))
    if report.watermarks:
        rows = [(each.table, each.last_value, each.updated_at) for each in report.watermarks]
        yield Table(["REPLICATED TABLE", "WATERMARK", "UPDATED"], rows)
    else:
        yield "No watermarks: only an incremental replication leaves any."


def _cleared(report: api.ClearedCache) -> Iterator[Block]:
    if report.message:
        yield f"Nothing to clear: {report.message}."
    else:
        verb = "to delete" if report.dry_run else "deleted"
        yield f"Schema cache entries {verb}: {report.entries_deleted:,}"


def _swept(report: api.SweepReport) -> Iterator[Block]:
    if report.message:
        yield f"Nothing to sweep: {report.message}."
        return
    rows = [
        ("history", report.runs_deleted, report.runs_kept),
        ("lineage", report.lineage_deleted, report.lineage_kept),
        ("audit", report.audit_deleted, report.audit_kept),
    ]
    yield Table(["DOMAIN", "TO DELETE" if report.dry_run else "DELETED", "KEPT"], rows)
    yield (
        f"max_age_days = {report.max_age_days}, min_runs_kept = {report.min_runs_kept}; "
        f"applies to {', '.join(report.domains) or 'nothing'}."
    )
