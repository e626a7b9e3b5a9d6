"""`rocky state schedule`"""

from collections.abc import Iterator

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Invocation, pass_invocation
from rocky_engine.cli.options import global_options
from rocky_engine.cli.output import Block, Table, show

_TOKEN_SHOWN = 64


@click.group("schedule", short_help="Pause or resume a schedule; list webhooks.")
@global_options
def command() -> None:
    """Pause or resume a pipeline's schedule, or list the webhooks that wait.

    \b
    Example:
      rocky state schedule pause main
    """


@command.command("pause")
@click.argument("pipeline")
@global_options
@pass_invocation
def pause(invocation: Invocation, pipeline: str) -> None:
    """Start no more scheduled runs of PIPELINE. A run that is going on continues.

    \b
    Example:
      rocky state schedule pause main
    """
    report = api.set_paused(invocation.project, invocation.store(pipeline), pipeline, paused=True)
    show(invocation, report, _held)


@command.command("resume")
@click.argument("pipeline")
@global_options
@pass_invocation
def resume(invocation: Invocation, pipeline: str) -> None:
    """Let the schedule of PIPELINE start runs again.

    \b
    Example:
      rocky state schedule resume main
    """
    report = api.set_paused(invocation.project, invocation.store(pipeline), pipeline, paused=False)
    show(invocation, report, _held)


@command.command("spool", short_help="List the webhooks that wait for their run.")
@global_options
@pass_invocation
def spool(invocation: Invocation) -> None:
    """List the webhook demands that were accepted and have not had their run.

    \b
    Example:
      rocky state schedule spool
    """
    show(invocation, api.Spool(invocation.project.root).report(), _queue)


def _held(report: api.HoldReport) -> Iterator[Block]:
    if report.paused:
        state = "is now paused" if report.changed else "was already paused"
    else:
        state = "is resumed" if report.changed else "was not paused"
    yield f"The schedule of {report.pipeline} {state} in {report.state_path}."


def _queue(report: api.SpoolReport) -> Iterator[Block]:
    yield f"Webhook spool: {report.spool_path}"
    pending = [
        (
            each.demand_uid,
            each.received_at.isoformat(" ", "seconds"),
            each.pipeline,
            each.kind,
            each.token[:_TOKEN_SHOWN] + "..." * (len(each.token) > _TOKEN_SHOWN),
        )
        for each in report.pending
    ]
    if pending:
        yield Table(["DEMAND", "RECEIVED", "PIPELINE", "KIND", "TOKEN"], pending)
    if skipped := [(each.file, each.reason, each.detail) for each in report.skipped]:
        yield Table(["FILE", "SKIPPED AS", "DETAIL"], skipped)
    counts = report.counts
    yield (
        f"{counts.pending:,} pending, {counts.skipped:,} skipped and {counts.corrupt:,} set aside "
        "as corrupt."
    )
