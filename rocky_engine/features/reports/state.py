"""`rocky state`: what the store holds."""

from datetime import datetime

from sqlalchemy import select

from rocky_engine.documents import Document
from rocky_engine.state import tables
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.store import StoreAbsent, read_store
from rocky_engine.state.watermarks import StoredWatermark, list_watermarks

_COUNTED = (
    tables.runs,
    tables.executions,
    tables.recipes,
    tables.baselines,
    tables.branches,
    tables.dag_snapshots,
    tables.quality_snapshots,
    tables.schema_cache,
)


class StateReport(Document):
    command: str = "state"
    watermarks: tuple[StoredWatermark, ...] = ()
    schema_version_supported: int = int(tables.SCHEMA_VERSION)
    schema_version_on_disk: int | None = None
    state_path: str
    counts: dict[str, int] | None = None
    swept_at: datetime | None = None
    message: str | None = None  # why there is nothing to show


def state_report(path: StoreAddress) -> StateReport:
    try:
        with read_store(path) as store:
            counts = {table.name: store.count(table) for table in _COUNTED}
            watermarks = list_watermarks(store)
            swept_at = store.scalar(select(tables.identity.c.swept_at))
    except StoreAbsent as absent:
        return StateReport(state_path=str(path), message=absent.message)
    return StateReport(
        schema_version_on_disk=int(store.version_on_disk),
        state_path=str(path),
        watermarks=watermarks,
        counts=counts,
        swept_at=swept_at,
    )
