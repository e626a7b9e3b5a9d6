"""A Trino cluster as a `Warehouse`."""

from collections.abc import Collection

from rocky_engine.adapters.remote.link import SharedState
from rocky_engine.adapters.remote.warehouse import RemoteWarehouse
from rocky_engine.adapters.trino.session import TrinoSession
from rocky_engine.sql.names import TableName


class TrinoWarehouse(RemoteWarehouse):
    def connect(self, link: SharedState) -> TrinoSession:
        return TrinoSession(link)

    def end_stray_writes(self, tables: Collection[TableName]) -> None:
        with self.session() as session:
            assert isinstance(session, TrinoSession)
            session.end_writes_to(tables)


WAREHOUSE = TrinoWarehouse
