"""Assets that add up a pipeline's ledger. They open no warehouse."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta

import dagster as dg

from rocky_dagster import internals
from rocky_dagster.errors import as_failure
from rocky_dagster.metadata import COLUMN_SCHEMA, Cell, dollars, table
from rocky_dagster.project import RockyProject, named
from rocky_engine import api

GROUP = "rocky_reports"
_ROWS_SHOWN = 200  # a table is stored whole with every materialization

_COST_COLUMNS = {
    "builds": "int",
    "compute_seconds": "float",
    "cost_usd": "float",
    "skips": "int",
    "saved_seconds": "float",
    "saved_usd": "float",
    "probe_seconds": "float",
    "net_seconds": "float",
    "net_usd": "float",
}
_AUDIT_COUNTS = ("runs", "succeeded", "failed", "unfinished", "budget_breaches")

# The totals, and a table for each way to group them.
_Figures = tuple[Mapping[str, Cell], Mapping[str, dg.TableMetadataValue]]


def rocky_cost_rollup(
    project: RockyProject, *, days: int = 30, deps: Iterable[dg.AssetKey] = ()
) -> dg.AssetsDefinition:
    """An asset with what production cost and what skipping saved, by day, model and tenant.

    It covers `days` days in UTC, today included, at today's prices. In a run with
    its `deps` it comes after them, and so includes their builds.
    """

    def figures(since: datetime) -> _Figures:
        prices = project._deployed.reload().project.prices
        report = api.cost_rollup(project.state_path, prices, project.pipeline, since)
        groups = {"day": report.by_day, "model": report.by_model, "tenant": report.by_tenant}
        tables = {by: _cost_table(by, lines) for by, lines in groups.items()}
        return dict(zip(_COST_COLUMNS, _cost_cells(report.total), strict=True)), tables

    about = f"Cost and savings of the pipeline {project.pipeline} over {days} days."
    return _rollup(named(project, "cost_rollup"), about, days, deps, figures)


def rocky_audit_rollup(
    project: RockyProject, *, days: int = 30, deps: Iterable[dg.AssetKey] = ()
) -> dg.AssetsDefinition:
    """An asset with who ran the pipeline and how it went, by day, caller and git commit.

    It covers `days` days in UTC, today included, and runs outside Dagster too.
    """

    def figures(since: datetime) -> _Figures:
        report = api.audit_rollup(project.state_path, project.pipeline, since)
        caller = ["identity", "session_source", "trigger", "host", "scope"]
        tables = {
            "day": _audit_table(["day"], report.by_day),
            "caller": _audit_table(caller, report.by_caller),
            "commit": _audit_table(["git_commit", "git_branch"], report.by_commit),
        }
        return report.total.model_dump(include=set(_AUDIT_COUNTS)), tables

    about = f"Who ran the pipeline {project.pipeline} over {days} days, and how it went."
    return _rollup(named(project, "audit_rollup"), about, days, deps, figures)


def rocky_rollup_schedule(
    project: RockyProject,
    rollups: Sequence[dg.AssetsDefinition],
    *,
    cron: str = "15 0 * * *",
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Materialize these rollups at `cron`, in UTC.

    Example::

        rollups = [rocky_cost_rollup(project), rocky_audit_rollup(project)]
        dg.Definitions(assets=rollups, schedules=[rocky_rollup_schedule(project, rollups)])
    """

    @dg.schedule(
        name=named(project, "rollups"),
        description=f"Adds up the ledger of the Rocky pipeline {project.pipeline}.",
        cron_schedule=cron,
        execution_timezone="UTC",
        job_name=internals.ALL_ASSETS_JOB,
        default_status=default_status,
    )
    def schedule() -> dg.RunRequest:
        return dg.RunRequest(asset_selection=[rollup.key for rollup in rollups])

    return schedule


def _rollup(
    name: str,
    description: str,
    days: int,
    deps: Iterable[dg.AssetKey],
    figures: Callable[[datetime], _Figures],
) -> dg.AssetsDefinition:
    if not 1 <= days <= 36_500:
        raise dg.DagsterInvalidDefinitionError(f"days is {days}; it must be from 1 to 36500")

    @dg.asset(name=name, group_name=GROUP, description=description, deps=list(deps))
    def rollup() -> dg.MaterializeResult[None]:
        since = datetime.combine(datetime.now(UTC).date() - timedelta(days=days - 1), time(), UTC)
        with as_failure():
            totals, tables = figures(since)
        return dg.MaterializeResult(
            metadata={
                "dagster/row_count": len(tables["day"].records),
                COLUMN_SCHEMA: tables["day"].schema,
                "rocky/since": dg.MetadataValue.timestamp(since),
                **{f"rocky/{what}": total for what, total in totals.items() if total is not None},
                **{f"rocky/by_{by}": rows for by, rows in tables.items()},
            }
        )

    return rollup


def _cost_cells(line: api.CostLine) -> list[Cell]:
    """`saved` is what was avoided, as on a model's page. `net` is that less the probes."""
    spent = [line.executions, round(line.total_compute_seconds, 3), dollars(line.total_cost_usd)]
    if (savings := line.savings) is None:
        return [*spent, 0, None, None, None, None, None]
    saved = [savings.skips, savings.avoided_ms / 1000, dollars(savings.avoided_usd)]
    return [
        *spent,
        *saved,
        savings.probe_ms / 1000,
        savings.net_ms / 1000,
        dollars(savings.net_usd),
    ]


def _cost_table(by: str, lines: Sequence[api.CostLine]) -> dg.TableMetadataValue:
    rows = ([line.key, *_cost_cells(line)] for line in lines[:_ROWS_SHOWN])
    return table([by, *_COST_COLUMNS], rows, **_COST_COLUMNS)


def _audit_table(keys: Sequence[str], lines: Sequence[api.AuditLine]) -> dg.TableMetadataValue:
    rows = (
        [*line.key, *(getattr(line, name) for name in _AUDIT_COUNTS), line.last_run_id]
        for line in lines[:_ROWS_SHOWN]
    )
    return table(
        [*keys, *_AUDIT_COUNTS, "last_run_id"], rows, **dict.fromkeys(_AUDIT_COUNTS, "int")
    )
