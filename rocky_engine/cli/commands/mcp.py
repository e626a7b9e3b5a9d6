"""Answer an assistant's questions over MCP."""

from importlib import import_module

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation, collect_garbage_often


@click.command("mcp", cls=Command)
def command(invocation: Invocation) -> None:
    """Let an assistant read the reports and pause a schedule.

    It speaks MCP on standard input and output, so the assistant starts it.

    \b
    Example:
      rocky --config analytics/rocky.toml mcp
    """
    try:
        import_module("mcp.server.mcpserver")
    except ImportError:
        raise api.RockyError(
            "`rocky mcp` needs the package mcp, version 2",
            hint="install it with: pip install 'rocky-dagster[mcp]'",
        ) from None
    from rocky_engine.server.mcp import serve

    collect_garbage_often()
    serve(invocation)
