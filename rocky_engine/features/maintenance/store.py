"""Upkeep of the state store: export, import and sweeps. Only an import creates a store."""

from pathlib import Path

from rocky_engine.documents import Document
from rocky_engine.state import retention, schema_cache, tables
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.config import StateConfig
from rocky_engine.state.store import StoreAbsent, open_store, read_store
from rocky_engine.state.transfer import export_store, import_store


class Exported(Document):
    command: str = "state-export"
    state_path: str
    destination: str


class Imported(Document):
    command: str = "state-import"
    state_path: str
    source: str


class ClearedCache(Document):
    command: str = "state-clear-schema-cache"
    entries_deleted: int
    dry_run: bool
    message: str | None = None


class SweepReport(Document):
    command: str = "state-retention-sweep"
    dry_run: bool
    max_age_days: int
    min_runs_kept: int
    domains: tuple[str, ...]
    runs_deleted: int
    runs_kept: int
    lineage_deleted: int
    lineage_kept: int
    audit_deleted: int
    audit_kept: int
    traces_deleted: int = 0  # clients require it; a trace is drawn from its run
    duration_ms: int
    message: str | None


def export_state(path: StoreAddress, file: Path) -> Exported:
    export_store(path, file)
    return Exported(state_path=str(path), destination=str(file))


def import_state(file: Path, path: StoreAddress, *, replace: bool) -> Imported:
    import_store(file, path, replace=replace)
    return Imported(state_path=str(path), source=str(file))


def clear_schema_cache(path: StoreAddress, *, dry_run: bool = False) -> ClearedCache:
    try:
        with read_store(path) as store:
            entries = store.count(tables.schema_cache)
    except StoreAbsent as absent:
        return ClearedCache(entries_deleted=0, dry_run=dry_run, message=absent.message)
    if entries and not dry_run:
        with open_store(path) as store:
            entries = schema_cache.clear(store)
    return ClearedCache(entries_deleted=entries, dry_run=dry_run)


def sweep_store(path: StoreAddress, config: StateConfig, *, dry_run: bool = False) -> SweepReport:
    policy, swept, message = config.retention, retention.Swept(), None
    try:
        # Opened for reading first, because opening for writing would create it.
        with read_store(path) as store:
            if dry_run:
                swept = retention.sweep(store, policy, config.idempotency, dry_run=True)
        if not dry_run:
            with open_store(path) as store:
                swept = retention.sweep(store, policy, config.idempotency)
    except StoreAbsent as absent:
        message = absent.message
    return SweepReport(
        dry_run=dry_run,
        max_age_days=policy.max_age_days,
        min_runs_kept=policy.min_runs_kept,
        domains=tuple(dict.fromkeys(policy.applies_to)),
        runs_deleted=swept.history.deleted,
        runs_kept=swept.history.kept,
        lineage_deleted=swept.lineage.deleted,
        lineage_kept=swept.lineage.kept,
        audit_deleted=swept.audit.deleted,
        audit_kept=swept.audit.kept,
        duration_ms=swept.duration_ms,
        message=message,
    )
