"""Finds quality alerts in a model's snapshots: by fixed thresholds, and against earlier builds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from statistics import fmean, median, pstdev
from typing import Any, Literal

from rocky_engine.documents import Value
from rocky_engine.model.strategy import Strategy
from rocky_engine.moments import spelled
from rocky_engine.severity import FRESHNESS
from rocky_engine.sql.names import fold
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import CheckResult, Execution, Quality, RunRecord
from rocky_engine.state.snapshots import QualitySnapshot, quality_history
from rocky_engine.state.store import Store

# An anomaly is judged against up to this many earlier builds, and at least `_MIN_BUILDS`.
BASELINE_BUILDS = 7
_MIN_BUILDS = 3
_ROW_COUNT_SHARE = 0.5
_NULL_RATE_POINTS = 0.02
_NULL_RATE_DEVIATIONS = 3

_NULL_RATE_WARNING = 0.2
_NULL_RATE_CRITICAL = 0.5
_STALE_SECONDS = 86_400
_DBT_VALID_TO = "dbt_valid_to"


class Alert(Value):
    type: Literal["null_rate", "freshness", "anomaly"]
    severity: Literal["warning", "critical"] = "warning"
    message: str
    run_id: str
    column: str | None = None


def alerts_of(snapshot: QualitySnapshot, earlier: Sequence[QualitySnapshot]) -> Iterator[Alert]:
    """Yield a snapshot's alerts. `earlier` are the snapshots before it, newest first."""
    yield from _thresholds(snapshot)
    yield from _anomalies(snapshot, earlier[:BASELINE_BUILDS])


def _thresholds(snapshot: QualitySnapshot) -> Iterator[Alert]:
    for column, rate in snapshot.null_rates.items():
        if rate > _NULL_RATE_WARNING:
            yield Alert(
                type="null_rate",
                severity="critical" if rate > _NULL_RATE_CRITICAL else "warning",
                message=f"{rate:.1%} of the values are NULL",
                run_id=snapshot.run_id,
                column=column,
            )
    lag = snapshot.freshness_lag_seconds
    if lag is not None and lag > _STALE_SECONDS:
        message = f"the newest row was {spelled(lag)} old"
        yield Alert(type="freshness", message=message, run_id=snapshot.run_id)


def _anomalies(snapshot: QualitySnapshot, earlier: Sequence[QualitySnapshot]) -> Iterator[Alert]:
    if len(earlier) < _MIN_BUILDS:
        return
    usual = median(build.row_count for build in earlier)
    if abs(snapshot.row_count - usual) > _ROW_COUNT_SHARE * usual:
        message = f"{snapshot.row_count:,} rows, against {usual:,.0f} over {len(earlier)} builds"
        yield Alert(type="anomaly", message=message, run_id=snapshot.run_id)
    for column, rate in snapshot.null_rates.items():
        rates = [build.null_rates[column] for build in earlier if column in build.null_rates]
        if len(rates) < _MIN_BUILDS:
            continue
        if rate - fmean(rates) > max(_NULL_RATE_POINTS, _NULL_RATE_DEVIATIONS * pstdev(rates)):
            message = (
                f"null rate rose to {rate:.1%}, from {fmean(rates):.1%} over {len(rates)} builds"
            )
            yield Alert(type="anomaly", message=message, run_id=snapshot.run_id, column=column)


def recorded_alerts(
    store: Store,
    model: str,
    history: Sequence[QualitySnapshot],
    *,
    any_age: bool = False,
) -> tuple[Alert, ...]:
    """Return the alerts of the first snapshot in `history`, which is newest first.

    Age counts only where the build broke a freshness limit of its own, unless `any_age` is set.
    """
    alerts = tuple(alerts_of(history[0], history[1:]))
    ledger = Ledger(store)
    entry = ledger.production_table(model, [history[0].run_id]) if alerts else None
    recipe = entry and ledger.recipe(entry.execution.recipe_hash)
    checks = entry.execution.checks if entry else ()
    return _real(alerts, recipe.strategy if recipe else {}, any_age or _is_late(checks))


def alerts_after(
    store: Store, run: RunRecord, execution: Execution, quality: Quality, strategy: Strategy
) -> tuple[Alert, ...]:
    """Return the alerts of a build that need not be in the store yet."""
    measured = QualitySnapshot(**dict(quality), run_id=run.run_id, taken_at=execution.finished_at)
    earlier = quality_history(store, execution.model_name, BASELINE_BUILDS, execution.started_at)
    return _real(alerts_of(measured, earlier), strategy.model_dump(), _is_late(execution.checks))


def latest_alerts(
    store: Store, model: str, until: datetime | None = None
) -> tuple[Alert, ...] | None:
    """Return the alerts of the last build that measured the table, or None if none did."""
    history = quality_history(store, model, BASELINE_BUILDS + 1, until)
    return recorded_alerts(store, model, history) if history else None


def _is_late(checks: Iterable[CheckResult]) -> bool:
    return any(check.kind == FRESHNESS and not check.passed for check in checks)


def _real(
    alerts: Iterable[Alert], strategy: Mapping[str, Any], counts_age: bool
) -> tuple[Alert, ...]:
    """Leave out false alarms. In a snapshot's `valid_to`, NULL marks the current version."""
    valid_to = strategy.get("snapshot_meta_column_names", {}).get("valid_to", _DBT_VALID_TO)
    return tuple(
        alert
        for alert in alerts
        if fold(alert.column or "") != fold(valid_to) and (counts_age or alert.type != "freshness")
    )
