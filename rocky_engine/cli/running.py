"""Carries out a run for a command: progress, Ctrl-C, the printed result and the exit code."""

import threading
from contextlib import closing
from typing import NoReturn

from rocky_engine.adapters.interruption import STOP_SIGNALS, cancelling_on
from rocky_engine.cli.invocation import Invocation
from rocky_engine.cli.output import INTERRUPTED, say, show
from rocky_engine.cli.progress import follow
from rocky_engine.cli.run_layout import run_layout
from rocky_engine.errors import RockyError
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.model.diagnostics import CompileError
from rocky_engine.run.options import RunOptions
from rocky_engine.run.record.summary import summarize_compile_error
from rocky_engine.run.result import RunResult
from rocky_engine.run.runner import stream
from rocky_engine.state.records import RunStatus
from rocky_engine.stopwatch import Stopwatch

_EXIT_CODES = {RunStatus.FAILURE: 1, RunStatus.PARTIAL_FAILURE: 2}


def carry_out(pipeline: Pipeline, options: RunOptions) -> RunResult:
    cancel = threading.Event()
    # A signal only asks the run to stop, so that it is still recorded.
    with cancelling_on(STOP_SIGNALS, cancel):
        try:
            with closing(stream(pipeline, options, cancel)) as events:
                return follow(events)
        except RockyError:
            if cancel.is_set():
                raise SystemExit(INTERRUPTED) from None
            raise


def execute(invocation: Invocation, pipeline: Pipeline, options: RunOptions) -> RunResult:
    """Clients of `rocky run` read its errors of compilation from a run's JSON."""
    watch = Stopwatch()
    try:
        return carry_out(pipeline, options)
    except CompileError as error:
        if invocation.format == "json":
            show(invocation, summarize_compile_error(error, watch.ms), run_layout)
        raise


def conclude(invocation: Invocation, result: RunResult) -> NoReturn:
    show(invocation, result, run_layout)
    exit_after(result)


def exit_after(result: RunResult) -> NoReturn:
    for failure in result.failures:
        say(f"error: {failure}")
    if result.interrupted:
        raise SystemExit(INTERRUPTED)
    # A run that built everything can still be over its budget.
    raise SystemExit(_EXIT_CODES.get(result.status, 1 if result.failures else 0))
