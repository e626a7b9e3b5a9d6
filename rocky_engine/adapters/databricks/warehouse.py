"""A Databricks SQL warehouse as a `Warehouse`."""

from rocky_engine.adapters.databricks.client import DatabricksClient
from rocky_engine.adapters.databricks.session import DatabricksSession
from rocky_engine.adapters.remote.link import SharedState
from rocky_engine.adapters.remote.warehouse import RemoteWarehouse


class DatabricksWarehouse(RemoteWarehouse):
    def connect(self, link: SharedState) -> DatabricksSession:
        return DatabricksSession(link, DatabricksClient(link))


WAREHOUSE = DatabricksWarehouse
