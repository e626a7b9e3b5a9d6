"""`rocky emit-sql`"""

from pathlib import Path
from typing import Any

import click

from rocky_engine.cli.context import Invocation, global_options, pass_invocation
from rocky_engine.cli.output import say, show
from rocky_engine.cli.run_flags import run_flags
from rocky_engine.documents import Document
from rocky_engine.errors import RockyError
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan import make_plan
from rocky_engine.run.statements import Statement, create_schemas, statements


class Emitted(Document):
    command: str = "emit-sql"
    statements: tuple[Statement, ...]


@click.command("emit-sql")
@run_flags
@click.option("--out-dir", type=click.Path(path_type=Path), help="Write one file for each model.")
@global_options
@pass_invocation
def command(
    invocation: Invocation,
    /,
    pipeline: str | None,
    models_dir: Path | None,
    out_dir: Path | None,
    **flags: Any,
) -> None:
    """Print a script that builds the models from nothing, parents first. Opens no warehouse.

    \b
    Example:
      rocky emit-sql --select +report > report.sql
    """
    chosen = invocation.project.pipeline(pipeline, models_dir)
    plan = make_plan(chosen, RunOptions(state_path=invocation.store(chosen.name), **flags))
    for warning in plan.warnings:
        say(f"warning: {warning}")
    emitted = Emitted(statements=statements(plan))
    if out_dir and out_dir.resolve().is_relative_to(chosen.models_dir.resolve()):
        raise RockyError("--out-dir is inside the models directory", hint="name another folder")
    if out_dir:
        _write_files(out_dir, emitted)
    if invocation.output == "json":
        show(invocation, emitted, lambda _: ())
    elif not out_dir:
        # The script is the result, also in a pipe, and is printed exactly as it would run.
        click.echo("".join(f"{sql};\n" for sql in create_schemas(plan)))
        for each in emitted.statements:
            click.echo(f"-- {each.model}\n{each.sql};\n")


def _write_files(folder: Path, emitted: Emitted) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for each in emitted.statements:
            (folder / f"{each.model}.sql").write_text(f"{each.sql};\n", encoding="utf-8")
    except OSError as error:
        raise RockyError(f"cannot write {error.filename}: {error.strerror}") from None
    say(f"wrote {len(emitted.statements)} files to {folder}")
