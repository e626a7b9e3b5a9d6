"""`rocky replay`"""

from collections.abc import Iterator
from typing import Any

import click

from rocky_engine.cli.context import Invocation, global_options, pass_invocation
from rocky_engine.cli.output import Block, Table, duration, show
from rocky_engine.errors import RockyError
from rocky_engine.reports.recorded_run import SkippedModel
from rocky_engine.reports.replay import ReplayReport, replay_report
from rocky_engine.reports.replay_check import ReplayCheckReport, replay_check_report


def _not_built(_: click.Context, option: click.Parameter, given: bool) -> None:
    if given:
        raise RockyError(
            f"{option.opts[0]} is not built: this engine does not execute a recorded run again",
            hint="`rocky replay --check` tells whether the run could be repeated",
        )


_REFUSED: dict[str, Any] = {
    "is_flag": True,
    "hidden": True,
    "expose_value": False,
    "callback": _not_built,
}


@click.command("replay")
@click.argument("target", required=False)
@click.option("--at", metavar="RUN_ID", help="The run to read. Wins over TARGET.")
@click.option("--model", metavar="NAME", help="Show this model alone.")
@click.option("--check", is_flag=True, help="Tell whether each model could be repeated.")
@click.option("--execute", **_REFUSED)
@click.option("--verify", **_REFUSED)
@click.option("--warehouse", **_REFUSED)
@click.option("--keep", **_REFUSED)
@global_options
@pass_invocation
def command(
    invocation: Invocation, target: str | None, at: str | None, model: str | None, check: bool
) -> None:
    """Show what a run recorded. TARGET is a run id, or `latest`. Executes nothing.

    \b
    Example:
      rocky replay latest --check
    """
    run = target if at is None else at
    if run is None:
        raise RockyError("provide a run id (positional or --at <RUN_ID>), or the literal 'latest'")
    if check:
        show(invocation, replay_check_report(invocation.store(), run, model=model), _verdicts)
    else:
        show(invocation, replay_report(invocation.store(), run, model=model), _records)


def _records(report: ReplayReport) -> Iterator[Block]:
    yield f"run: {report.run_id}"
    yield f"status: {report.status}   trigger: {report.trigger}   config: {report.config_hash}"
    start, end = (f"{at:%Y-%m-%d %H:%M:%S}" for at in (report.started_at, report.finished_at))
    yield f"started: {start}   finished: {end}"
    yield ""
    rows = [
        (
            each.model_name,
            each.status,
            duration(each.duration_ms),
            each.rows_affected,
            each.bytes_scanned,
            each.bytes_written,
            each.sql_hash,
        )
        for each in report.models
    ]
    headers = ["MODEL", "STATUS", "DURATION", "ROWS", "BYTES SCANNED", "BYTES WRITTEN", "SQL HASH"]
    yield Table(headers, rows)
    yield from _skips(report.skipped_models)


def _verdicts(report: ReplayCheckReport) -> Iterator[Block]:
    yield f"run: {report.run_id}"
    yield f"replayable: {report.replayable_count} of {report.model_count} executed models"
    yield ""
    rows = [
        (
            each.model_name,
            each.verdict,
            "; ".join(each.reasons),
            "; ".join(each.nondeterministic_constructs or ()),
        )
        for each in report.models
    ]
    yield Table(["MODEL", "VERDICT", "REASONS", "NON-DETERMINISTIC"], rows)
    yield from _skips(report.skipped_models)


def _skips(skipped: tuple[SkippedModel, ...] | None) -> Iterator[Block]:
    if skipped:
        yield f"skipped: {', '.join(each.model_name for each in skipped)}"
