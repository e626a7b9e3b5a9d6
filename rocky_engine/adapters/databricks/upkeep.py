"""Maintenance on Databricks, where a plan is SQL that can also be run by hand."""

from rocky_engine.adapters.delta.upkeep import DeltaUpkeep, table_sql
from rocky_engine.adapters.facts import Column
from rocky_engine.sql.names import TableName


class DatabricksUpkeep(DeltaUpkeep):
    engine = "Databricks"
    fixes_cutoff = False
    profiles_columns = False

    def profile(self, table: TableName, columns: tuple[Column, ...]) -> str:
        """Needs no column's name: each row becomes a map, from which NULLs are left out."""
        return (
            "SELECT column_name, approx_count_distinct(value) AS approx_distinct,"
            " count(value) AS non_null_count\n"
            "FROM (SELECT explode(from_json(to_json(struct(*)), 'map<string,string>'))"
            f" AS (column_name, value) FROM {table_sql(table)})\n"
            "GROUP BY column_name"
        )
