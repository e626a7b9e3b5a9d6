"""All that the ledger has to say about one model's turn in a run."""

from dataclasses import dataclass
from datetime import datetime

from rocky_engine.features.reports.alerts import BASELINE_BUILDS, Alert, alerts_of
from rocky_engine.features.reports.history import DEFAULT_WINDOW, rolling_stats
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import Execution, ModelStatus, Quality, RunRecord
from rocky_engine.state.snapshots import QualitySnapshot, quality_history
from rocky_engine.state.store import Store

_RECENT = 8


@dataclass(frozen=True)
class ModelDigest:
    run: RunRecord
    execution: Execution
    health_score: float | None = None
    recent: tuple[LedgerEntry, ...] = ()  # newest first, starting with this turn


def digest_of(store: Store, run: RunRecord, execution: Execution) -> ModelDigest:
    """As things stood when the turn ended. The turn itself need not be in the store yet."""
    ledger, name, own = Ledger(store), execution.model_name, LedgerEntry(run, execution)
    past = ledger.model_entries(
        name, list(ModelStatus), DEFAULT_WINDOW, before=execution.started_at
    )
    entries = [own, *past]
    builds = [each for each in entries if each.execution.status is ModelStatus.SUCCESS]
    if len(builds) < DEFAULT_WINDOW <= len(past):
        oldest, missing = past[-1].execution.started_at, DEFAULT_WINDOW - len(builds)
        builds += ledger.model_entries(name, [ModelStatus.SUCCESS], missing, before=oldest)
    stats = rolling_stats([each.execution for each in builds[:DEFAULT_WINDOW]], DEFAULT_WINDOW)
    return ModelDigest(
        run, execution, stats.health_score if builds else None, (*entries[:_RECENT],)
    )


def alerts_after(
    store: Store, run: RunRecord, execution: Execution, quality: Quality | None = None
) -> tuple[Alert, ...] | None:
    """The alerts that stood when a turn ended. `quality` is for one not in the store yet."""
    if quality is None:
        return latest_alerts(store, execution.model_name, execution.finished_at)
    measured = QualitySnapshot(**dict(quality), run_id=run.run_id, taken_at=execution.finished_at)
    return latest_alerts(store, execution.model_name, execution.started_at, measured)


def latest_alerts(
    store: Store, model: str, until: datetime | None = None, newest: QualitySnapshot | None = None
) -> tuple[Alert, ...] | None:
    """Those of the last build that measured the table, which a skip leaves standing. Else None."""
    history = [*filter(None, [newest]), *quality_history(store, model, BASELINE_BUILDS + 1, until)]
    return tuple(alerts_of(history[0], history[1:])) if history else None
