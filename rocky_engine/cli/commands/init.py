"""Start a new project."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.options import PATH
from rocky_engine.cli.output import Block, show


@click.command("init", cls=Command)
@click.argument("folder", type=PATH, default=".")
def command(invocation: Invocation, folder: Path) -> None:
    """Start a new project in FOLDER, with two models that run as they are.

    \b
    Example:
      rocky init analytics
    """
    show(invocation, api.create_project(folder), _layout)


def _layout(created: api.ProjectCreated) -> Iterator[Block]:
    yield f"Created {', '.join(created.files)}."
    enter = "" if created.path == "." else f"cd {shlex.quote(created.path)} && "
    yield f"Next: {enter}rocky run"
