"""`rocky history`"""

from collections.abc import Iterator

import click

from rocky_engine.cli.context import Invocation, global_options, pass_invocation
from rocky_engine.cli.output import Block, Table, show
from rocky_engine.reports.history import HistoryReport, history_report


@click.command("history")
@global_options
@pass_invocation
def command(invocation: Invocation) -> None:
    """List the last 50 runs, newest first. Opens no warehouse.

    \b
    Example:
      rocky history --output json
    """
    show(invocation, history_report(invocation.store()), _layout)


def _layout(report: HistoryReport) -> Iterator[Block]:
    rows = [
        (
            run.run_id,
            f"{run.started_at:%Y-%m-%d %H:%M:%S}",
            run.status,
            run.models_executed,
            len(run.skipped_models or ()),
            run.trigger,
            run.target or run.rocky_branch or run.run_scope,
        )
        for run in report.runs
    ]
    yield Table(["RUN ID", "STARTED", "STATUS", "MODELS", "SKIPPED", "TRIGGER", "WROTE TO"], rows)
    for run in report.unrecorded_runs or ():
        yield f"{run.run_id} started and has not ended: it is still running, or it was killed."
    if report.message:
        yield f"No runs: {report.message}."
