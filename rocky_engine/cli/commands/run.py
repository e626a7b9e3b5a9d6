"""`rocky run`"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from rocky_engine.cli.context import (
    Invocation,
    global_options,
    inert_option,
    pass_invocation,
    pipeline_options,
)
from rocky_engine.cli.output import Block, Table, duration, say, show
from rocky_engine.cli.progress import OUTCOMES, follow
from rocky_engine.compile.diagnostics import CompileError
from rocky_engine.errors import RockyError, UsageError
from rocky_engine.project.config import Evidence
from rocky_engine.run.options import RunOptions
from rocky_engine.run.result import RunResult
from rocky_engine.run.runner import stream
from rocky_engine.run.summary import summarize_compile_error
from rocky_engine.state.records import Decision, ModelStatus, RunStatus

_EXIT_CODES = {RunStatus.SUCCESS: 0, RunStatus.FAILURE: 1, RunStatus.PARTIAL_FAILURE: 2}
_INTERRUPTED = 130
_FILE = click.Path(path_type=Path)


@click.command("run")
@pipeline_options
@click.option(
    "--model", "models", metavar="NAME", multiple=True, help="Build this model. Repeatable."
)
@click.option(
    "-s",
    "--select",
    metavar="SELECTOR",
    multiple=True,
    help="name, +name, name+, tag:x, path:x or state:modified. Repeatable.",
)
@click.option("--exclude", metavar="SELECTOR", multiple=True, help="Leave these models out.")
@click.option(
    "--skip-unchanged/--no-skip-unchanged",
    default=None,
    help="Skip models whose logic and inputs are unchanged. Default: as in rocky.toml.",
)
@click.option(
    "--skip-evidence",
    type=click.Choice(Evidence, case_sensitive=False),
    help="How an input is proved unchanged. Does not turn skipping on.",
)
@click.option("--force-rebuild", is_flag=True, help="Build even what could be skipped.")
@click.option("--full-refresh", is_flag=True, help="Rebuild incremental tables from nothing.")
@click.option("--dry-run", is_flag=True, help="Say what would build, and why. Writes nothing.")
@click.option("--defer", is_flag=True, help="Read upstreams that are not selected from production.")
@click.option("--defer-to", metavar="SCHEMA", help="Read them from this schema.")
@click.option("--defer-to-state", type=_FILE, help="Read them where this state store says.")
@click.option("--defer-run-id", metavar="ID", help="Use only this Rocky or Dagster run of it.")
@click.option("--defer-database", type=_FILE, help="Production's DuckDB file, or a copy of it.")
@click.option("--target", metavar="NAME", help="Write to [targets.NAME], not to production.")
@click.option("--branch", metavar="NAME", help="Write to a branch made with `rocky branch create`.")
@click.option("--shadow", is_flag=True, help="Write beside production's tables.")
@click.option("--shadow-suffix", metavar="TEXT", help="Default: _rocky_shadow.")
@click.option("--shadow-schema", metavar="SCHEMA", help="Use this schema instead of a suffix.")
@click.option("--parallel", type=click.IntRange(min=1), help="Models at once. Default: 4.")
@click.option("--dag", is_flag=True, hidden=True)
@inert_option("--filter")
@inert_option("--env")
@global_options
@pass_invocation
def command(
    invocation: Invocation,
    /,
    pipeline: str | None,
    models_dir: Path | None,
    dag: bool,
    **flags: Any,
) -> None:
    """Build the models.

    \b
    Examples:
      rocky run --skip-unchanged
      rocky run --target dev --model report --defer --defer-to-state prod.db
    """
    if dag and flags["defer"]:
        raise UsageError("--dag and --defer cannot be combined", hint="defer within one --pipeline")
    if dag:
        raise RockyError("--dag is not built in this version", hint="run each --pipeline in turn")
    chosen = invocation.project.pipeline(pipeline, models_dir)
    options = RunOptions(state_path=invocation.store(chosen.name), **flags)
    started = time.perf_counter()
    with _cancel_on_signal() as cancel:
        try:
            with closing(stream(chosen, options, cancel)) as events:
                result = follow(events)
        except RockyError as error:
            if cancel.is_set():
                raise SystemExit(_INTERRUPTED) from None
            if isinstance(error, CompileError) and invocation.format == "json":
                elapsed = round((time.perf_counter() - started) * 1000)
                show(invocation, summarize_compile_error(error, elapsed), _layout)
            raise
    show(invocation, result, _layout)
    for failure in result.errors or ():
        say(f"error: {failure.error}")
    raise SystemExit(_INTERRUPTED if result.interrupted else _EXIT_CODES[result.status])


@contextmanager
def _cancel_on_signal() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a request to stop, so that the run is still recorded."""
    cancel = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, lambda *_: cancel.set()) for number in numbers}
    try:
        yield cancel
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _layout(result: RunResult) -> Iterator[Block]:
    yield _predictions(result) if result.dry_run else _outcomes(result)
    for read in result.deferred or ():
        where = f" in {read.database}" if read.database else ""
        run = f" (recorded by {read.run_id})" if read.run_id else ""
        yield f"{read.model}: {read.upstream} is deferred to {read.table}{where}{run}"
    yield _totals(result)
    if (savings := result.savings) and result.tables_skipped:
        dollars = f" (${savings.net_usd:.4f})" if savings.avoided_usd else ""
        yield (
            f"Skips avoided {duration(savings.avoided_ms)} of building and probing took "
            f"{duration(savings.probe_ms)}: net {duration(savings.net_ms)}{dollars}."
        )


def _predictions(result: RunResult) -> Table:
    rows = [(each.model, each.decision, each.reason) for each in result.model_decisions or ()]
    return Table(["MODEL", "WOULD", "REASON"], rows)


def _outcomes(result: RunResult) -> Table:
    rows: list[tuple[object, ...]] = [
        (
            each.model_name,
            OUTCOMES[each.status],
            each.row_count,
            "" if each.status is ModelStatus.SKIPPED else duration(each.duration_ms),
            each.reason if result.model_decisions else "",
        )
        for each in result.executions
    ]
    rows += [
        (each.model, "not run", None, "", each.unblock_hint) for each in result.contained or ()
    ]
    width = 5 if any(row[-1] for row in rows) else 4
    return Table(["MODEL", "RESULT", "ROWS", "TIME", "REASON"][:width], [r[:width] for r in rows])


def _totals(result: RunResult) -> str:
    if result.dry_run:
        decisions = [each.decision for each in result.model_decisions or ()]
        build, skip, depend = (decisions.count(decision) for decision in Decision)
        return (
            f"Dry run: {build} to build, {skip} to skip, {depend} undecided. Nothing was written."
        )
    counts = {
        "built": len(result.materializations),
        "skipped": result.tables_skipped,
        "failed": result.tables_failed,
        "not run": len(result.contained or ()),
    }
    tally = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    status = "Interrupted" if result.interrupted else result.status
    return f"{status}: {tally or 'no models'} in {duration(result.duration_ms)}."
