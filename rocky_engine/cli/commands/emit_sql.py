"""Print the SQL of the models."""

from pathlib import Path
from typing import Any

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.options import PATH, ModelFlags
from rocky_engine.cli.output import say, show, warn
from rocky_engine.cli.run_flags import run_flags


@click.command("emit-sql", cls=Command)
@run_flags
@click.option("--out-dir", type=PATH, metavar="DIR", help="Write one file for each model instead.")
def command(
    invocation: Invocation, /, scope: ModelFlags, out_dir: Path | None, **flags: Any
) -> None:
    """Print a script that builds the models from nothing, parents first. Opens no warehouse.

    \b
    Example:
      rocky emit-sql --select +revenue_by_customer > build.sql
    """
    chosen = scope.chosen(invocation)
    options = invocation.run_options(chosen, variables=scope.variables, **flags)
    emitted = api.emit_sql(chosen, options)
    warn(*emitted.warnings)
    if out_dir:
        api.save_statements(chosen, emitted, out_dir)
        say(f"wrote {len(emitted.statements)} files to {out_dir}")
    if invocation.output == "json":
        show(invocation, emitted, lambda _: ())
    elif not out_dir:
        # The script is the result, also in a pipe, and is printed exactly as it would run.
        click.echo(emitted.script)
