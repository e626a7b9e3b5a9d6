"""Follows a run on standard error: a live display on a terminal, plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rocky_engine import api
from rocky_engine.cli.output import duration, inert, say
from rocky_engine.cli.run_layout import OUTCOMES


def follow(events: Iterable[api.Event]) -> api.RunResult:
    with _live_display() if sys.stderr.isatty() else _plain_display() as display:
        for event in events:
            if isinstance(event, api.RunFinished):
                return event.result
            display(event)
    raise AssertionError("a run ends with RunFinished or with an error")


def _message(event: api.Event) -> str | None:
    match event:
        case api.Notice(message, is_warning):
            return f"warning: {message}" if is_warning else message
        case api.RunStarted(run_id, models, state_path):
            return f"{run_id}: {len(models)} selected, state in {state_path}"
    return None


def _finished(execution: api.Execution) -> str:
    skipped = execution.status is api.ModelStatus.SKIPPED
    took = "" if skipped else f" in {duration(execution.duration_ms)}"
    return f"{OUTCOMES[execution.status]} {execution.model_name}{took}"


@contextmanager
def _plain_display() -> Iterator[Callable[[api.Event], None]]:
    def display(event: api.Event) -> None:
        line = (
            _finished(event.execution) if isinstance(event, api.ModelFinished) else _message(event)
        )
        if line:
            say(line)

    yield display


@contextmanager
def _live_display() -> Iterator[Callable[[api.Event], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        overall = progress.add_task("preparing", total=None)
        building: dict[str, TaskID] = {}
        done = total = 0

        def display(event: api.Event) -> None:
            nonlocal done, total
            if line := _message(event):
                progress.console.out(inert(line), highlight=False)
            match event:
                case api.RunStarted(models=models):
                    total = len(models)
                case api.ModelStarted(model):
                    building[model] = progress.add_task(f"  building {model}", total=None)
                case api.ModelFinished(execution):
                    done += 1
                    if execution.model_name in building:
                        progress.remove_task(building.pop(execution.model_name))
            if total:
                progress.update(overall, description=f"{done} of {total} models done")

        yield display
