"""Maintenance statements for Delta tables, in Databricks' dialect."""

import re
from datetime import datetime

from rocky_engine.adapters.upkeep import WILDCARD, MaintenanceStatement, Statements, Upkeep
from rocky_engine.sql.names import TableName


class DeltaUpkeep(Upkeep):
    takes_wildcard = True

    def compaction(self, table: TableName, target_size_mb: int, retain_hours: int) -> Statements:
        name = table_sql(table)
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
        self, table: TableName | None, column: str, days: int, cutoff: datetime | None
    ) -> Statements:
        name = table_sql(table) if table else WILDCARD
        return (
            MaintenanceStatement(
                purpose=f"delete rows older than {days} days",
                sql=f"DELETE FROM {name}\nWHERE {self.is_old(column, days, cutoff)}",
            ),
            MaintenanceStatement(
                purpose="reclaim storage after deletion", sql=f"VACUUM {name} RETAIN 0 HOURS"
            ),
        )

    def is_old(self, column: str, days: int, cutoff: datetime | None) -> str:
        bound = f"DATEADD(DAY, -{days}, CURRENT_TIMESTAMP())"
        if cutoff and self.fixes_cutoff:
            bound = f"TIMESTAMP '{cutoff.isoformat(' ')}'"
        return f"{_identifier(column)} < {bound}"


def table_sql(table: TableName) -> str:
    return ".".join(map(_identifier, table.parts))


def _identifier(name: str) -> str:
    """Unquoted, `a--b` would start a comment and `1d` would be a number."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return name
    return "`" + name.replace("`", "``") + "`"
