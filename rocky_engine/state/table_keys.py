"""How the store names a physical table."""

from functools import lru_cache
from pathlib import Path

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import Database
from rocky_engine.paths import label
from rocky_engine.sql.names import TableName, fold


def table_key(adapter: Adapter, table: TableName, databases: list[Database] | None = None) -> str:
    """Return the store's key for a table. It stays the same if the project moves with its file."""
    catalog, schema, name = table.key
    place = catalog if adapter.can(Capability.DATABASE_FILES) else f"{adapter.address}/{catalog}"
    for database in adapter.databases if databases is None else databases:
        if fold(database.catalog) == catalog:
            place = _label(database.path, adapter.root)
    return f"{place}/{schema}/{name}"


@lru_cache(maxsize=64)
def _label(file: Path | None, root: Path) -> str:
    return label(file or Path(":memory:"), root)
