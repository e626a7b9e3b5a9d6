"""All that the ledger has to say about one model's turn in a run."""

from dataclasses import dataclass
from datetime import datetime

from rocky_engine.reports.alerts import BASELINE_BUILDS, Alert, alerts_of
from rocky_engine.reports.history_stats import DEFAULT_WINDOW, rolling_stats
from rocky_engine.state.ledger import Entry, Ledger
from rocky_engine.state.records import Execution, ModelStatus, Quality, RunRecord, RunScope
from rocky_engine.state.snapshots import QualitySnapshot, quality_history
from rocky_engine.state.store import Store

_RECENT = 8


@dataclass(frozen=True)
class ModelDigest:
    run: RunRecord
    execution: Execution
    health_score: float | None = None
    recent: tuple[Entry, ...] = ()  # newest first, starting with this turn
    alerts: tuple[Alert, ...] | None = None  # None if no build has measured the table


def digest_of(
    store: Store, run: RunRecord, execution: Execution, quality: Quality | None = None
) -> ModelDigest:
    """As things stood when the turn ended. The turn itself need not be in the store yet."""
    ledger, name, own = Ledger(store), execution.model_name, Entry(run, execution)
    past = ledger.model_entries(
        name, list(ModelStatus), DEFAULT_WINDOW, before=execution.started_at
    )
    entries = [own, *past]
    builds = [each for each in entries if each.execution.status is ModelStatus.SUCCESS]
    if len(builds) < DEFAULT_WINDOW <= len(past):
        oldest, missing = past[-1].execution.started_at, DEFAULT_WINDOW - len(builds)
        builds += ledger.model_entries(name, [ModelStatus.SUCCESS], missing, before=oldest)
    stats = rolling_stats([each.execution for each in builds[:DEFAULT_WINDOW]], DEFAULT_WINDOW)
    taken = {"run_id": run.run_id, "taken_at": execution.finished_at}
    measured = QualitySnapshot.model_validate(dict(quality) | taken) if quality else None
    until = execution.started_at if measured else execution.finished_at
    return ModelDigest(
        run,
        execution,
        stats.health_score if builds else None,
        tuple(entries[:_RECENT]),
        latest_alerts(store, name, until, measured) if run.scope is RunScope.PRODUCTION else None,
    )


def latest_alerts(
    store: Store, model: str, until: datetime | None = None, newest: QualitySnapshot | None = None
) -> tuple[Alert, ...] | None:
    """Those of the last build that measured the table, which a skip leaves standing."""
    history = [*filter(None, [newest]), *quality_history(store, model, BASELINE_BUILDS + 1, until)]
    return tuple(alerts_of(history[0], history[1:])) if history else None
