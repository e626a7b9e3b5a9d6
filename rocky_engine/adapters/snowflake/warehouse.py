"""A Snowflake account as a `Warehouse`."""

from rocky_engine.adapters.remote.link import SharedState
from rocky_engine.adapters.remote.warehouse import RemoteWarehouse
from rocky_engine.adapters.snowflake.client import SnowflakeClient
from rocky_engine.adapters.snowflake.session import SnowflakeSession


class SnowflakeWarehouse(RemoteWarehouse):
    def connect(self, link: SharedState) -> SnowflakeSession:
        return SnowflakeSession(link, SnowflakeClient(link))


WAREHOUSE = SnowflakeWarehouse
