"""BigQuery as a `Warehouse`."""

from rocky_engine.adapters.bigquery.client import BigQueryClient
from rocky_engine.adapters.bigquery.session import BigQuerySession
from rocky_engine.adapters.remote.link import SharedState
from rocky_engine.adapters.remote.warehouse import RemoteWarehouse


class BigQueryWarehouse(RemoteWarehouse):
    minds_case = True

    def connect(self, link: SharedState) -> BigQuerySession:
        return BigQuerySession(link, BigQueryClient(link))


WAREHOUSE = BigQueryWarehouse
