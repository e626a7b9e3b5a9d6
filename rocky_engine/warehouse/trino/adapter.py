"""A Trino cluster as a `Warehouse`."""

from collections.abc import Collection

from rocky_engine.sql.names import TableName
from rocky_engine.warehouse.remote.link import SharedState
from rocky_engine.warehouse.remote.warehouse import RemoteWarehouse
from rocky_engine.warehouse.trino.session import TrinoSession


class TrinoWarehouse(RemoteWarehouse):
    def connect(self, link: SharedState) -> TrinoSession:
        return TrinoSession(link)

    def end_stray_writes(self, tables: Collection[TableName]) -> None:
        with self.session() as session:
            assert isinstance(session, TrinoSession)
            session.end_writes_to(tables)


WAREHOUSE = TrinoWarehouse
