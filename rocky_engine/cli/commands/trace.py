"""Show a run as a timeline."""

from collections.abc import Iterator

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.output import Block, escape_controls, show

_BAR_WIDTH = 40
_NAME_WIDTH = 28


@click.command("trace", cls=Command)
@click.argument("run")
@click.option("--model", metavar="NAME", help="Show this model alone.")
def command(invocation: Invocation, run: str, model: str | None) -> None:
    """Show RUN (an id, or `latest`) as a timeline. Opens no warehouse.

    \b
    Example:
      rocky trace latest
    """
    show(invocation, api.trace_report(invocation.store(), run, model=model), _layout)


def _layout(report: api.TraceReport) -> Iterator[Block]:
    total = _seconds(report.run_duration_ms)
    yield f"run: {report.run_id}"
    yield f"status: {report.status}   trigger: {report.trigger}   duration: {total}"
    yield f"parallelism: {report.lane_count} lane{'' if report.lane_count == 1 else 's'}"
    yield ""
    if report.models:
        yield from _chart(report)
        yield ""
        path = report.critical_path
        yield f"critical path: {' -> '.join(path.models)} ({_seconds(path.duration_ms)})"
    else:
        yield "No model was executed."
    scanned = [model.bytes_scanned for model in report.models if model.bytes_scanned is not None]
    written = [model.bytes_written for model in report.models if model.bytes_written is not None]
    if scanned:
        writes = f", {sum(written):,} written" if written else ""
        yield f"bytes: {sum(scanned):,} scanned{writes}"
    if report.skipped_models:
        yield f"skipped: {', '.join(skip.model_name for skip in report.skipped_models)}"


def _chart(report: api.TraceReport) -> Iterator[str]:
    names = [escape_controls(model.model_name) for model in report.models]
    width = max(_NAME_WIDTH, *map(len, names))
    yield f"  {'model':<{width}}  {'timeline':<{_BAR_WIDTH + 2}}  duration  status"
    for name, model in zip(names, report.models, strict=True):
        bar = _bar(model, max(report.run_duration_ms, 1))
        yield f"  {name:<{width}}  [{bar}]  {_seconds(model.duration_ms):>8}  {model.status}"


def _bar(model: api.TracedModel, total_ms: int) -> str:
    """Return the model's bar, with every cell filled that its time touches, and at least one."""
    first = min(model.start_offset_ms * _BAR_WIDTH // total_ms, _BAR_WIDTH - 1)
    end = (model.start_offset_ms + model.duration_ms) * _BAR_WIDTH / total_ms
    return "".join(
        "#" if cell == first or first < cell < end else "." for cell in range(_BAR_WIDTH)
    )


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.2f}s"
