"""The flags and kinds of value that several commands share."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Invocation
from rocky_engine.cli.output import warn

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])


class _StoreType(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.2
    name = "PATH|URL"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> api.StoreAddress:
        try:
            return api.parse_address(value)
        except api.UsageError as error:
            self.fail(str(error), param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        return PATH.shell_complete(ctx, param, incomplete)


PATH = click.Path(path_type=Path)
STORE = _StoreType()


def _set_output(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        ctx.ensure_object(Invocation).output = value


def _set_cache_ttl(ctx: click.Context, _: click.Parameter, value: int | None) -> None:
    if value is not None:
        ctx.ensure_object(Invocation).cache_ttl = value


def _warn_of_no_effect(ctx: click.Context, option: click.Parameter, value: object) -> None:
    # During completion, the warning would land in the line that is being typed.
    if value not in (None, "", False) and not ctx.resilient_parsing:
        warn(f"{option.opts[0]} is accepted but has no effect here")


def inert_option(name: str, **settings: Any) -> Callable[[F], F]:
    """A tuning flag that Rocky's clients send and this engine has no use for."""
    return click.option(
        name, hidden=True, expose_value=False, callback=_warn_of_no_effect, **settings
    )


def unbuilt_option(name: str, hint: str) -> Callable[[F], F]:
    """A flag of Rocky's that guards data or says where it goes, and so cannot be ignored."""

    def refuse(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        if "".join((value or "").split()) not in ("", "{}") and not ctx.resilient_parsing:
            raise click.UsageError(f"{name} is not built; leave it out, and {hint}", ctx)

    return click.option(name, hidden=True, expose_value=False, callback=refuse)


def global_options(command: F) -> F:
    """The flags that may stand before or after a command's name."""
    return _global_options(command, lists_cache_ttl=False)


def global_options_with_cache_ttl(command: F) -> F:
    """The same. Every command takes --cache-ttl, but its help is noise where it does nothing."""
    return _global_options(command, lists_cache_ttl=True)


def _global_options(command: F, *, lists_cache_ttl: bool) -> F:
    command = click.option(
        "-o",
        "--output",
        type=click.Choice(["json", "table", "md"]),
        expose_value=False,
        callback=_set_output,
        help="The format. Default: a table on a terminal, JSON otherwise.",
    )(command)
    command = click.option(
        "--cache-ttl",
        type=click.IntRange(min=0),
        metavar="SECS",
        expose_value=False,
        callback=_set_cache_ttl,
        hidden=not lists_cache_ttl,
        help="How old a cached column type may be in `catalog`. 0 bypasses the cache.",
    )(command)
    return inert_option("--principal", type=click.Choice(["human", "agent"]))(command)


def parse_moment(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return api.parse_moment(text)
    except api.UsageError as error:
        raise click.BadParameter(f"{error.message}; {error.hint}") from None


def _variables(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write NAME=VALUE")
    try:
        "".join(pairs).encode()
    except UnicodeEncodeError:
        raise click.BadParameter("the value is not UTF-8") from None
    return dict(pair.split("=", 1) for pair in pairs)


pipeline_option = click.option(
    "--pipeline", metavar="NAME", help="The pipeline, if the project has several."
)
variables_option = click.option(
    "--var",
    "variables",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_variables,
    help="A value for @var(NAME). Repeatable.",
)
contracts_option = click.option(
    "--contracts",
    "contracts_dir",
    type=PATH,
    metavar="DIR",
    help="Read contracts from DIR instead of contracts/.",
)
models_option = click.option(
    "--models",
    "models_dir",
    type=PATH,
    metavar="DIR",
    help="Read the models from DIR instead of the pipeline's directory.",
)
