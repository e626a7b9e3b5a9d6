"""What classification asks of the warehouse, where one is open."""

from collections.abc import Sequence
from typing import NamedTuple

from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import Query


class StoredDefinition(NamedTuple):
    """The SQL of a view or a macro in the warehouse."""

    query: Query | None  # None if it cannot be analyzed
    tables: tuple[TableName, ...]  # one for each of query.tables
    text: str
    # A view that renames its columns, or a macro that reads columns it was not handed.
    mixes_columns: bool = False


class KeptTag(NamedTuple):
    """A tag that a column had when some of the table's rows were built."""

    column: str  # folded, or EVERY_COLUMN for those that lineage could not name
    tag: str  # empty for a column that is known to have had none
    query_key: str  # of the model's SQL at the time


class WarehouseDefinitions:
    """What only the warehouse knows. This one knows nothing, as when compiling."""

    def model_of(self, table: TableName) -> str | None:
        """The model that a redirected or deferred table holds."""
        return None

    def kept_by_model(self, name: str) -> Sequence[KeptTag]:
        return ()

    def kept_by_table(self, table: TableName) -> Sequence[KeptTag]:
        return ()

    def view(self, table: TableName) -> StoredDefinition | None:
        return None

    def macros(self, name: str) -> Sequence[StoredDefinition]:
        return ()


class Elsewhere(WarehouseDefinitions):
    """The warehouse as another pipeline sees it: its models' names mean nothing to this run."""

    def __init__(self, stored: WarehouseDefinitions) -> None:
        self._stored = stored

    def kept_by_table(self, table: TableName) -> Sequence[KeptTag]:
        return self._stored.kept_by_table(table)

    def view(self, table: TableName) -> StoredDefinition | None:
        return self._stored.view(table)

    def macros(self, name: str) -> Sequence[StoredDefinition]:
        return self._stored.macros(name)
