"""The statements of a plan, in the dialect of each table's warehouse."""

from datetime import datetime

from rocky_engine.adapters.delta.snapshot import DeltaVersion
from rocky_engine.features.maintenance import delta_sql, iceberg_sql, rewrites
from rocky_engine.features.maintenance.managed import DUCKDB, TRINO, Located
from rocky_engine.features.maintenance.plans import ArchivePlan, CompactPlan, MaintenanceStatement


def server_statements(
    plan: CompactPlan | ArchivePlan, found: Located
) -> tuple[MaintenanceStatement, ...]:
    """From the plan's fields. The last is the one that deletes files."""
    if isinstance(plan, CompactPlan):
        return compaction(found, plan.target_size_mb, None)
    return archival(found, plan.column, plan.older_than_days, plan.cutoff)


def retain_hours(found: Located) -> int:
    """On a server, compaction keeps the history that the model's `retention` promises."""
    days = found.model.retention_days if found.model else None
    return max(delta_sql.COMPACT_RETAIN_HOURS, 24 * (days or 0))


def compaction(
    found: Located, size: int, snapshot: DeltaVersion | None
) -> tuple[MaintenanceStatement, ...]:
    hours = rewrites.retain_hours(snapshot) if snapshot else retain_hours(found)
    dialect = iceberg_sql.compaction if found.engine == TRINO else delta_sql.compaction
    return dialect(found.name, size, hours)


def archival(
    found: Located, column: str, days: int, cutoff: datetime | None
) -> tuple[MaintenanceStatement, ...]:
    if found.engine == TRINO and cutoff:
        return iceberg_sql.archival(found.name, column, days, cutoff)
    return delta_sql.archival(found.name, column, days, cutoff if found.engine == DUCKDB else None)
