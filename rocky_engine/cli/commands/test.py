"""Run unit tests, or the checks on built tables."""

from __future__ import annotations  # so that only the report in use is imported

from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

import click

from rocky_engine import api
from rocky_engine.cli.invocation import Command, Invocation
from rocky_engine.cli.options import ModelFlags, contracts_option, model_flags
from rocky_engine.cli.output import Block, TextTable, say, show, warn


@click.command("test", cls=Command)
@model_flags
@click.option(
    "--model", "models", metavar="NAME", multiple=True, help="Test only this model. Repeatable."
)
@contracts_option
@click.option("--declarative", is_flag=True, help="Run the [[tests]] on the built tables instead.")
@click.option("--target", metavar="NAME", help="With --declarative: check [targets.NAME].")
@click.option("--branch", metavar="NAME", help="With --declarative: check this branch.")
def command(
    invocation: Invocation,
    scope: ModelFlags,
    models: tuple[str, ...],
    contracts_dir: Path | None,
    declarative: bool,
    target: str | None,
    branch: str | None,
) -> None:
    """Build the models in memory, check their contracts and run their unit tests.

    Only --declarative opens the warehouse.

    \b
    Examples:
      rocky test --model revenue_by_customer
      rocky test --declarative
    """
    if (target or branch) and not declarative:
        raise api.UsageError(
            f"{'--target' if target else '--branch'} requires --declarative",
            hint="add --declarative; unit tests run in memory",
        )
    chosen = scope.chosen(invocation, contracts_dir)
    if declarative:
        options = invocation.run_options(
            chosen, models=models, variables=scope.variables, target=target, branch=branch
        )
        checked = api.run_declarative(chosen, options, say)
        show(invocation, checked, _declarative_layout)
        for result in checked.declarative.results:
            if result.report:
                say(f"{'warning' if api.is_warning(result) else 'error'}: {result.report}")
        raise SystemExit(int(checked.failed > 0))
    report = api.run_suite(chosen, scope.variables, models)
    for diagnostic in report.diagnostics:
        if diagnostic.severity is api.Severity.WARNING:
            warn(diagnostic)
    show(invocation, report, _layout)
    for failure in report.failures:
        say(f"error: {failure.name}:\n{indent(failure.error, '  ')}")
    raise SystemExit(int(report.failed > 0))


def _declarative_layout(report: api.DeclarativeReport) -> Iterator[Block]:
    checked = report.declarative
    rows = [(e.model, e.name, "warn" if api.is_warning(e) else e.status) for e in checked.results]
    yield TextTable(["MODEL", "CHECK", "RESULT"], rows)
    yield f"{report.passed} passed, {report.failed} failed, {checked.warned} warned."


def _layout(report: api.InMemoryReport) -> Iterator[Block]:
    rows: list[tuple[str, str, str]] = [(e.model, "build", e.status) for e in report.model_results]
    rows += [
        (model.model, "build", f"not built: needs {', '.join(model.missing)}")
        for model in report.not_built
    ]
    cases = report.unit_tests.results if report.unit_tests else ()
    rows += [(case.model, case.test, "pass" if case.passed else "fail") for case in cases]
    yield TextTable(["MODEL", "TEST", "RESULT"], sorted(rows, key=lambda row: row[0]))
    yield f"{report.passed} passed, {report.failed} failed."
    if report.not_built:
        yield f"{len(report.not_built)} not built: data/seed.sql can supply their sources."
