"""`rocky state`"""

from pathlib import Path

import click

from rocky_engine.cli.context import Invocation, global_options, pass_invocation
from rocky_engine.cli.output import show
from rocky_engine.documents import Document
from rocky_engine.state.store import export_store


class Exported(Document):
    command: str = "state-export"
    state_path: str
    destination: str


@click.group("state")
@global_options
def command() -> None:
    """Work with the state store."""


@command.command("export")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@global_options
@pass_invocation
def export(invocation: Invocation, file: Path) -> None:
    """Copy the state store to FILE. Safe while a run is writing to it.

    \b
    Example:
      rocky state export prod-state.db
    """
    store = invocation.store()
    export_store(store, file)
    exported = Exported(state_path=str(store), destination=str(file))
    show(invocation, exported, lambda done: [f"Copied {done.state_path} to {done.destination}."])
