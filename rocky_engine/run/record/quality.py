"""What a build records about the table that it left."""

from rocky_engine.adapters.interface import Session
from rocky_engine.checks.freshness import lag_seconds
from rocky_engine.errors import WarehouseError
from rocky_engine.gate.tables import ObservedTable
from rocky_engine.model.model import Model
from rocky_engine.run.plan.context import RunContext
from rocky_engine.state.records import Quality, RunScope


def request_measures(run: RunContext, model: Model, table: ObservedTable) -> None:
    """Ask before the table is fingerprinted, so that one scan serves both.

    A view is not measured, because that would run its query.
    """
    plan = run.plan
    config = plan.graph.manifest.settings
    if config.run.metrics and plan.destination.scope is RunScope.PRODUCTION and not model.is_view:
        freshness = plan.graph.freshness(model.name)
        column = (freshness and freshness.time_column) or model.strategy.dated_by
        table.request_measures(None if run.hides(model.name, column) else column)


def measure(session: Session, table: ObservedTable) -> Quality | None:
    try:
        scan = table.measures(session)
    except WarehouseError:
        return None
    if scan is None:
        return None
    newest = next((watermark.nanoseconds for watermark in scan.watermarks if watermark), None)
    names = (column.name for column in table.columns(session))
    return Quality(
        row_count=scan.rows,
        null_rates={
            n: nulls / (scan.rows or 1) for n, nulls in zip(names, scan.nulls, strict=True)
        },
        freshness_lag_seconds=None if newest is None else lag_seconds(newest),
    )
