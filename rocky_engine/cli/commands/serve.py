"""Answer over HTTP, follow schedules and take webhooks."""

from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation, collect_garbage_often
from rocky_engine.cli.output import say

_LONGEST_WAIT = 366 * 86_400


@click.command("serve", cls=Command)
@click.option(
    "--host",
    metavar="HOST",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. Beyond loopback, a token is needed.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    metavar="N",
    help="The port to listen on. 0 takes a free one.",
)
@click.option(
    "--token",
    envvar="ROCKY_SERVE_TOKEN",
    help="The Bearer token that readers must send. Prefer ROCKY_SERVE_TOKEN: `ps` shows a flag.",
)
@click.option("--scheduler", is_flag=True, help="Also follow the schedules, and take webhooks.")
@click.option("--webhooks", is_flag=True, help="Only queue webhooks, for `tick` or Dagster to run.")
@click.option(
    "--poll-interval-seconds",
    type=click.IntRange(1, _LONGEST_WAIT),
    metavar="N",
    help="The wait between ticks. Default: as under [schedule], else 15.",
)
@click.option(
    "--drain-timeout-seconds",
    type=click.IntRange(0, _LONGEST_WAIT),
    default=api.DRAIN_SECONDS,
    show_default=True,
    metavar="N",
    help="How long a run may go on after SIGTERM.",
)
def command(invocation: Invocation, /, **flags: Any) -> None:
    """Answer over HTTP and, with --scheduler, run pipelines on schedules and webhooks.

    \b
    Examples:
      rocky serve --port 8080
      ROCKY_WEBHOOK_SECRET="$(cat secret.txt)" rocky serve --scheduler
    """
    if flags["poll_interval_seconds"] and not flags["scheduler"]:
        raise api.UsageError("--poll-interval-seconds requires --scheduler", hint="add it")
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise api.RockyError(
            "`rocky serve` needs Starlette and uvicorn", hint="pip install 'rocky-dagster[serve]'"
        )
    from rocky_engine.server.serving import ServeOptions, serve

    collect_garbage_often()
    serve(api.SchedulerScope(invocation.project, invocation.store), ServeOptions(**flags), _log)


def _log(message: str) -> None:
    say(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {message}")
