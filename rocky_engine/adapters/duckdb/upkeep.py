"""Maintenance on DuckDB. Its statements for our Delta tables only say what the engine will do."""

from rocky_engine.adapters.delta.upkeep import DeltaUpkeep
from rocky_engine.adapters.facts import Column
from rocky_engine.sql.names import TableName, literal, quote


class DuckDBUpkeep(DeltaUpkeep):
    engine = "DuckDB"
    listing = "`.tables` in rocky shell"

    def profile(self, table: TableName, columns: tuple[Column, ...]) -> str:
        rows = ",\n".join(
            f"  {{column_name: {literal(column.name)},"
            f" approx_distinct: approx_count_distinct({quote(column.name)}),"
            f" non_null_count: count({quote(column.name)}), row_count: count(*)}}"
            for column in columns
        )
        return f"SELECT unnest([\n{rows}\n], recursive := true)\nFROM {table.sql}"
