"""Maintenance statements in Databricks' dialect."""

import re
from datetime import datetime

from rocky_engine.features.maintenance.plans import WILDCARD, MaintenanceStatement
from rocky_engine.sql.names import TableName

# Delta's own default. A reader of an older version has this long to finish.
COMPACT_RETAIN_HOURS = 168


def compaction(
    table: TableName, target_size_mb: int, retain_hours: int
) -> tuple[MaintenanceStatement, MaintenanceStatement]:
    name = _table(table)
    return (
        MaintenanceStatement(
            purpose="compact small files",
            sql=f"OPTIMIZE {name} WHERE true\n  -- target file size: {target_size_mb}MB",
        ),
        MaintenanceStatement(
            purpose="remove stale data files",
            sql=f"VACUUM {name} RETAIN {retain_hours} HOURS",
        ),
    )


def archival(
    table: TableName | None, column: str, days: int, cutoff: datetime | None = None
) -> tuple[MaintenanceStatement, MaintenanceStatement]:
    """Without a table, for the wildcard. Without a cutoff, the age counts from when it runs."""
    name = _table(table) if table else WILDCARD
    return (
        MaintenanceStatement(
            purpose=f"delete rows older than {days} days",
            sql=f"DELETE FROM {name}\nWHERE {is_old(column, days, cutoff)}",
        ),
        MaintenanceStatement(
            purpose="reclaim storage after deletion", sql=f"VACUUM {name} RETAIN 0 HOURS"
        ),
    )


def is_old(column: str, days: int, cutoff: datetime | None = None) -> str:
    bound = f"DATEADD(DAY, -{days}, CURRENT_TIMESTAMP())"
    if cutoff:
        bound = f"TIMESTAMP '{cutoff.isoformat(' ')}'"
    return f"{_identifier(column)} < {bound}"


def profile(table: TableName) -> str:
    """Needs no column's name: each row becomes a map, from which NULLs are left out."""
    return (
        "SELECT column_name, approx_count_distinct(value) AS approx_distinct,"
        " count(value) AS non_null_count\n"
        "FROM (SELECT explode(from_json(to_json(struct(*)), 'map<string,string>'))"
        f" AS (column_name, value) FROM {_table(table)})\n"
        "GROUP BY column_name"
    )


def _table(table: TableName) -> str:
    return ".".join(map(_identifier, table.parts))


def _identifier(name: str) -> str:
    """Unquoted, `a--b` would start a comment and `1d` would be a number."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return name
    return "`" + name.replace("`", "``") + "`"
