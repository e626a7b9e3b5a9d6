"""The entry point. A command's module is imported only when that command is used."""

import gc
import io
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Group, Invocation
from rocky_engine.cli.not_built import refuse_if_not_built
from rocky_engine.cli.options import PATH, STORE
from rocky_engine.cli.output import INTERRUPTED, say

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


COMMANDS = {
    file.stem.replace("_", "-"): file
    for file in sorted(Path(__file__).with_name("commands").glob("[a-z]*.py"))
}

_COMPLETION = """\b
For completion, add to the shell's startup file:
  bash  eval "$(_ROCKY_COMPLETE=bash_source rocky)"
  zsh   eval "$(_ROCKY_COMPLETE=zsh_source rocky)"  # after compinit
  fish  _ROCKY_COMPLETE=fish_source rocky | source
"""


def _summary(command: str) -> str:
    """Return the docstring of a command's module. Importing every one would take a second."""
    with COMMANDS[command].open(encoding="utf-8") as file:
        return file.readline().strip('"\n')


class _Rocky(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"rocky_engine.cli.commands.{COMMANDS[cmd_name].stem}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        if not name.startswith("-") and not ctx.resilient_parsing:
            refuse_if_not_built(name)
            # A subcommand comes first, and a flag anywhere.
            for word in (*rest[:1], *(flag for flag in rest if flag.startswith("--"))):
                refuse_if_not_built(name, word.partition("=")[0])
            if name not in COMMANDS:
                hint = api.did_you_mean(name, COMMANDS, f"the commands are {', '.join(COMMANDS)}")
                ctx.fail(f"No such command {name!r}; {hint}")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=_summary(name)) for name in names), *flags]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in COMMANDS])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except api.RockyError as error:
            say(f"error: {error}")
            ctx.exit(2 if isinstance(error, api.UsageError) else 1)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Rocky,
    lists_cache_ttl=True,
    epilog=_COMPLETION,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(
    api.PACKAGE_VERSION,
    "-V",
    "--version",
    message=f"rocky {api.CONTRACT_VERSION} (rocky-dagster %(version)s)",
)
@click.option(
    "-c",
    "--config",
    type=PATH,
    help="The project's rocky.toml. Default: the nearest one, here or above.",
)
@click.option("--state-path", type=STORE, help="The state store: a file or a postgresql:// URL.")
@click.option("--state-namespace", metavar="KEY", help="Use a separate state store named KEY.")
def rocky(
    invocation: Invocation,
    config: Path | None,
    state_path: api.StoreAddress | None,
    state_namespace: str | None,
) -> None:
    """Build SQL models, and skip the ones that provably need no work.

    `rocky COMMAND --help` describes a command. The options below go before its name.

    \b
    Example:
      rocky init analytics && cd analytics && rocky run
    """
    invocation.config = config
    invocation.state_path = api.with_parents_secrets(state_path)
    invocation.state_namespace = state_namespace


def main() -> None:
    # A pipe on Windows is not UTF-8, and a name it cannot show must not cost the whole result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A command makes many objects that live until it ends, and hardly any cycles. At the default
    # threshold, a fifth of a large run goes into looking for them.
    gc.set_threshold(1_000_000)
    # Or pydantic reads the entry points of every installed package, and imports its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        rocky(sys.argv[1:], prog_name="rocky")
    finally:
        gc.freeze()  # or the interpreter looks once more as it exits


if __name__ == "__main__":
    main()
