"""`rocky doctor`"""

from collections.abc import Iterator
from pathlib import Path

import click

from rocky_engine.cli.invocation import Invocation, pass_invocation
from rocky_engine.cli.options import global_options
from rocky_engine.cli.output import Block, Table, show
from rocky_engine.features.doctor.checks import CHECKS, DoctorReport, DoctorTarget, doctor_report
from rocky_engine.features.doctor.findings import Health


@click.command("doctor")
@click.option(
    "--check",
    "names",
    metavar="NAME",
    multiple=True,
    shell_complete=lambda _, __, start: [name for name in CHECKS if name.startswith(start)],
    help=f"Only this check: {', '.join(CHECKS)}. Repeatable.",
)
@global_options
@pass_invocation
def command(invocation: Invocation, names: tuple[str, ...]) -> None:
    """Look for what would stop a run. Writes nothing; exits with 3 if a check is critical.

    \b
    Example:
      rocky doctor --check state --check adapters
    """
    subject = DoctorTarget(
        invocation.config_path, invocation.state_path, invocation.state_namespace, Path.cwd()
    )
    report = doctor_report(subject, names)
    show(invocation, report, _layout)
    raise SystemExit(3 if report.overall is Health.CRITICAL else 0)


def _layout(report: DoctorReport) -> Iterator[Block]:
    rows = [(each.name, each.status, each.message) for each in report.checks]
    yield Table(["CHECK", "STATUS", "FINDING"], rows)
    for suggestion in report.suggestions:
        yield f"hint: {suggestion}"
    yield f"Overall: {report.overall}."
