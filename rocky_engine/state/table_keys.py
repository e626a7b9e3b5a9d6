"""How the store names a physical table."""

from functools import lru_cache
from pathlib import Path

from rocky_engine.adapters.duckdb.connection import Database, configured_databases
from rocky_engine.loaders.files import label
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import TableName, fold


def table_key(pipeline: Pipeline, table: TableName, databases: list[Database] | None = None) -> str:
    """It survives a move of the project with its database."""
    catalog, schema, name = table.key
    place = catalog if pipeline.adapter.is_local else f"{pipeline.adapter.address}/{catalog}"
    for database in configured_databases(pipeline) if databases is None else databases:
        if fold(database.catalog) == catalog:
            place = _label(database.path, pipeline.project.root)
    return f"{place}/{schema}/{name}"


@lru_cache(maxsize=64)
def _label(file: Path | None, root: Path) -> str:
    return label(file or Path(":memory:"), root)
