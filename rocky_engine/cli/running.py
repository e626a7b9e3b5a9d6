"""Carries out a run for a command: progress, Ctrl-C, the printed result and the exit code."""

import threading
from contextlib import closing
from typing import NoReturn

from rocky_engine import api
from rocky_engine.cli.invocation import Invocation
from rocky_engine.cli.output import INTERRUPTED, say, show
from rocky_engine.cli.progress import follow
from rocky_engine.cli.run_layout import run_layout

_EXIT_CODES = {api.RunStatus.FAILURE: 1, api.RunStatus.PARTIAL_FAILURE: 2}


def carry_out(pipeline: api.Pipeline, options: api.RunOptions) -> api.RunResult:
    cancel = threading.Event()
    # A signal only asks the run to stop, so that it is still recorded.
    with api.cancelling_on(api.STOP_SIGNALS, cancel):
        try:
            with closing(api.stream(pipeline, options, cancel)) as events:
                return follow(events)
        except api.RockyError:
            if cancel.is_set():
                raise SystemExit(INTERRUPTED) from None
            raise


def execute(
    invocation: Invocation, pipeline: api.Pipeline, options: api.RunOptions
) -> api.RunResult:
    """Clients of `rocky run` read its errors of compilation from a run's JSON."""
    watch = api.Stopwatch()
    try:
        return carry_out(pipeline, options)
    except api.CompileError as error:
        if invocation.format == "json":
            show(invocation, api.summarize_compile_error(error, watch.ms), run_layout)
        raise


def conclude(invocation: Invocation, result: api.RunResult) -> NoReturn:
    show(invocation, result, run_layout)
    exit_after(result)


def exit_after(result: api.RunResult) -> NoReturn:
    for failure in result.failures:
        say(f"error: {failure}")
    if result.interrupted:
        raise SystemExit(INTERRUPTED)
    # A run that built everything can still be over its budget.
    raise SystemExit(_EXIT_CODES.get(result.status, 1 if result.failures else 0))
