"""`rocky init`"""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Invocation, pass_invocation
from rocky_engine.cli.options import PATH
from rocky_engine.cli.output import Block, show


class Created(api.Document):
    command: str = "init"
    path: str
    files: tuple[str, ...]


@click.command("init")
@click.argument("folder", type=PATH, default=".")
@pass_invocation
def command(invocation: Invocation, folder: Path) -> None:
    """Start a new project in FOLDER, with two models that run as they are.

    \b
    Example:
      rocky init analytics
    """
    files = tuple(path.as_posix() for path in api.create_project(folder))
    show(invocation, Created(path=str(folder), files=files), _layout)


def _layout(created: Created) -> Iterator[Block]:
    yield f"Created {', '.join(created.files)}."
    enter = "" if created.path == "." else f"cd {shlex.quote(created.path)} && "
    yield f"Next: {enter}rocky run"
