"""`rocky metrics`: what production's builds measured of a model."""

from collections.abc import Callable
from datetime import datetime

from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, did_you_mean
from rocky_engine.features.reports.alerts import BASELINE_BUILDS, Alert, recorded_alerts
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import Quality
from rocky_engine.state.snapshots import QualitySnapshot, quality_history
from rocky_engine.state.store import StoreAbsent, read_store

_TREND = 20


class MetricsPoint(Quality):
    run_id: str
    timestamp: datetime
    # The same figures again, in the form that Rocky's Python client reads.
    model_name: str
    metrics: Quality


class ColumnPoint(Value):
    run_id: str
    timestamp: datetime
    row_count: int
    null_rate: float | None


class MetricsReport(Document):
    command: str = "metrics"
    model: str
    count: int
    snapshots: tuple[MetricsPoint, ...]
    alerts: tuple[Alert, ...] | None = None
    column: str | None = None
    column_trend: tuple[ColumnPoint, ...] | None = None
    message: str | None = None


def metrics_report(
    state_path: StoreAddress,
    model: str,
    declared: Callable[[], list[str]] | None = None,
    *,
    trend: bool = False,
    column: str | None = None,
    alerts: bool = False,
) -> MetricsReport:
    """Return a model's snapshots. `declared` names the project's models, to catch a typo."""
    shown = _TREND if trend or column else 1
    try:
        with read_store(state_path) as store:
            history = quality_history(store, model, shown + BASELINE_BUILDS)
            found = [
                alert
                for index in range(min(shown, len(history)) if alerts else 0)
                for alert in recorded_alerts(store, model, history[index:], any_age=True)
            ]
            is_known = bool(history) or Ledger(store).has_model(model)
        absence = (
            f"the store has no snapshot of {model}; a production build of a table records one, "
            "unless `[run] metrics = false`"
        )
    except StoreAbsent as absent:
        history, found, is_known, absence = [], [], False, absent.message
    if declared and not is_known and fold(model) not in map(fold, names := declared()):
        hint = did_you_mean(model, names, "`rocky dag` lists the models")
        raise RockyError(f"unknown model '{model}'", hint=hint)
    if not history:
        return MetricsReport(model=model, count=0, snapshots=(), column=column, message=absence)

    snapshots = history[:shown]
    name = None if column is None else _spelling(column, snapshots, model)
    relevant = tuple(alert for alert in found if name is None or alert.column in (None, name))
    return MetricsReport(
        model=model,
        count=len(snapshots),
        snapshots=tuple(_snapshot(model, snapshot) for snapshot in snapshots),
        alerts=relevant or None,
        column=name,
        column_trend=tuple(_point(snapshot, name) for snapshot in snapshots) if name else None,
    )


def _spelling(column: str, snapshots: list[QualitySnapshot], model: str) -> str:
    """Return the column's name as the snapshots spell it."""
    known = {fold(name): name for snapshot in reversed(snapshots) for name in snapshot.null_rates}
    if fold(column) not in known:
        hint = did_you_mean(column, known.values(), f"its columns are {', '.join(known.values())}")
        raise RockyError(f"it has no column '{column}'", hint=hint, model=model)
    return known[fold(column)]


def _snapshot(model: str, stored: QualitySnapshot) -> MetricsPoint:
    quality = Quality.model_validate(stored.model_dump())
    return MetricsPoint(
        run_id=stored.run_id,
        timestamp=stored.taken_at,
        model_name=model,
        metrics=quality,
        **dict(quality),
    )


def _point(stored: QualitySnapshot, column: str) -> ColumnPoint:
    return ColumnPoint(
        run_id=stored.run_id,
        timestamp=stored.taken_at,
        row_count=stored.row_count,
        null_rate=stored.null_rates.get(column),
    )
