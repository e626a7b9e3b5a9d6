"""List past runs."""

from collections.abc import Iterator
from datetime import datetime

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.options import parse_moment
from rocky_engine.cli.output import Block, TextTable, duration, show, warn

_CONFLICTS = [
    ("--recipe", "--model"),
    ("--run", "--model"),
    ("--run", "--recipe"),
    ("--run", "--since"),
]
_COMMIT_WIDTH = 8
_HOST_WIDTH = 11


@click.command("history", cls=Command)
@click.option("--model", metavar="NAME", help="List this model's executions.")
@click.option("--recipe", metavar="HASH", help="List every execution with this recipe hash.")
@click.option(
    "--since",
    metavar="DATE",
    callback=parse_moment,
    help="Only from DATE on: YYYY-MM-DD or ISO 8601, in UTC.",
)
@click.option("--run", "run_id", metavar="RUN_ID", help="Show this run alone.")
@click.option("--rolling-stats", is_flag=True, help="With --model: how usual its last build was.")
@click.option(
    "--window",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help=f"Successful builds that --rolling-stats covers. Default: {api.DEFAULT_WINDOW}.",
)
@click.option("--audit", is_flag=True, help="Add who started each run, where, and on what commit.")
def command(
    invocation: Invocation,
    model: str | None,
    recipe: str | None,
    since: datetime | None,
    run_id: str | None,
    rolling_stats: bool,
    window: int | None,
    audit: bool,
) -> None:
    """List the last 50 runs, newest first. Opens no warehouse.

    \b
    Examples:
      rocky history --since 2026-03-01 --audit
      rocky history --model orders --rolling-stats
    """
    given = {"--model": model, "--recipe": recipe, "--since": since, "--run": run_id}
    for flag, other in _CONFLICTS:
        if given[flag] is not None and given[other] is not None:
            raise api.UsageError(
                f"{flag} cannot be used with {other}", hint="leave one of them out"
            )
    if rolling_stats and model is None:
        raise api.UsageError("--rolling-stats requires --model", hint="add --model NAME")
    if window and not rolling_stats:
        warn("--window has no effect without --rolling-stats")
    if audit and (model is not None or recipe is not None):
        warn("--audit has no effect with --model or --recipe")

    store = invocation.store()
    if model is not None:
        window = (window or api.DEFAULT_WINDOW) if rolling_stats else None
        report = api.model_history_report(
            store, model, since=since, window=window, declared=invocation.model_names
        )
        show(invocation, report, _model)
    elif recipe is not None:
        show(invocation, api.recipe_history_report(store, recipe, since=since), _executions)
    elif run_id is not None:
        show(invocation, api.run_history_report(store, run_id, audit=audit), _one_run)
    else:
        show(invocation, api.history_report(store, since=since, audit=audit), _runs)


def _runs(report: api.HistoryReport) -> Iterator[Block]:
    rows = [
        (
            run.run_id,
            f"{run.started_at:%Y-%m-%d %H:%M:%S}",
            run.status,
            run.models_executed,
            run.trigger,
            len(run.skipped_models or ()),
            run.target or run.rocky_branch or run.run_scope,
        )
        for run in report.runs
    ]
    yield TextTable(
        ["RUN ID", "STARTED", "STATUS", "MODELS", "TRIGGER", "SKIPPED", "WROTE TO"], rows
    )
    if not rows:
        yield f"No runs: {report.message}." if report.message else "No runs."
    yield from (
        f"{run.run_id}: {breach}" for run in report.runs for breach in run.budget_breaches or ()
    )
    for run in report.unrecorded_runs or ():
        yield f"{run.run_id} started and has not ended: it is still running, or it was killed."
    if any(run.session_source for run in report.runs):
        yield from _audit(report.runs)


def _audit(runs: tuple[api.Run, ...]) -> Iterator[Block]:
    rows = [
        (
            run.run_id,
            run.triggering_identity or "-",
            run.session_source,
            (run.git_commit or "-")[:_COMMIT_WIDTH],
            run.git_branch or "-",
            run.target_catalog,
            (run.hostname or "-")[:_HOST_WIDTH],
        )
        for run in runs
    ]
    yield ""
    yield "Governance audit trail (--audit):"
    yield TextTable(["RUN ID", "IDENTITY", "SOURCE", "COMMIT", "BRANCH", "CATALOG", "HOST"], rows)
    for run in runs:
        # A line break in a key must not pass for another run's line.
        key = (run.idempotency_key or "-").replace("\n", "\\n")
        yield f"  {run.run_id}  rocky_version={run.rocky_version}  idempotency_key={key}"


def _status(model: api.ExecutedModel) -> str:
    return f"{model.status} ({model.slices})" if model.slices else model.status


def _one_run(report: api.HistoryReport) -> Iterator[Block]:
    yield from _runs(report)
    [run] = report.runs
    executed = [
        (model.model_name, _status(model), duration(model.duration_ms), model.rows_affected, None)
        for model in run.models
    ]
    skipped = [(s.model_name, "skipped", None, None, s.reason) for s in run.skipped_models or ()]
    yield ""
    yield TextTable(["MODEL", "STATUS", "DURATION", "ROWS", "REASON"], [*executed, *skipped])


def _executions(report: api.ExecutionsReport) -> Iterator[Block]:
    rows = [
        (
            execution.run_id,
            execution.model_name,
            f"{execution.started_at:%Y-%m-%d %H:%M:%S}",
            duration(execution.duration_ms),
            execution.rows_affected,
            _status(execution),
            execution.sql_hash,
        )
        for execution in report.executions
    ]
    yield TextTable(["RUN ID", "MODEL", "STARTED", "DURATION", "ROWS", "STATUS", "SQL HASH"], rows)
    if not rows:
        yield f"No executions: {report.message}." if report.message else "No executions."


def _model(report: api.ModelHistoryReport) -> Iterator[Block]:
    yield from _executions(report)
    if stats := report.rolling_stats:
        rows = [
            (
                name,
                f"{spread.mean:,.1f}",
                f"{spread.std_dev:,.1f}",
                "-" if spread.latest_z_score is None else f"{spread.latest_z_score:+.2f}",
            )
            for name, spread in (("duration_ms", stats.duration_ms), ("rows", stats.rows_affected))
        ]
        yield ""
        yield f"Rolling stats (window {stats.window}, samples {stats.samples}):"
        yield TextTable(["MEASURE", "MEAN", "STD DEV", "LATEST Z"], rows)
        yield f"Health score: {stats.health_score:.2f}"
