"""The global flags, and the one value in which they reach a command."""

import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from rocky_engine import api
from rocky_engine.cli.options import F, inert_option
from rocky_engine.cli.output import warn


@dataclass
class Invocation(api.Workspace):
    working_dir: Path | None = field(default_factory=Path.cwd)
    on_warning: Callable[[str], None] = warn
    output: str | None = None
    cache_ttl: int | None = None

    @property
    def format(self) -> str:
        return self.output or ("table" if sys.stdout.isatty() else "json")

    def run_options(self, pipeline: "api.Pipeline", **flags: Any) -> "api.RunOptions":
        """Return the options of a run of this pipeline, with its state store."""
        return api.RunOptions(state_path=self.store(pipeline.name), **flags)


def _remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    if value is not None:
        setattr(ctx.ensure_object(Invocation), str(option.name), value)


def global_options(command: F, *, lists_cache_ttl: bool = False) -> F:
    """Add the flags that may stand before or after a command's name.

    Every command takes --cache-ttl, but only those that use it list it in their help.
    """
    command = click.option(
        "-o",
        "--output",
        type=click.Choice(["json", "table", "md"]),
        expose_value=False,
        callback=_remember,
        help="The format. Default: a table on a terminal, JSON otherwise.",
    )(command)
    command = click.option(
        "--cache-ttl",
        type=click.IntRange(min=0),
        metavar="SECS",
        expose_value=False,
        callback=_remember,
        hidden=not lists_cache_ttl,
        help="How old a cached column type may be in `catalog`. 0 bypasses the cache.",
    )(command)
    return inert_option("--principal", type=click.Choice(["human", "agent"]))(command)


def pass_invocation(
    command: Callable[..., None], *, lists_cache_ttl: bool = False
) -> Callable[..., None]:
    """Add the global flags to a command, and give it the `Invocation` as its first argument."""
    passing = click.make_pass_decorator(Invocation, ensure=True)
    return global_options(passing(command), lists_cache_ttl=lists_cache_ttl)


def collect_garbage_often() -> None:
    """Lower the threshold that `main` raised for short commands, as a server runs for long."""
    gc.set_threshold(10_000)
