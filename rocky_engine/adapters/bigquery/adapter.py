"""What BigQuery can do, and how to sign in to it."""

import os

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability

BIGQUERY_TOKEN = "BIGQUERY_TOKEN"  # an environment variable


class BigQueryAdapter(Adapter):
    capabilities = frozenset({Capability.MATERIALIZED_VIEWS})
    catalog_key = "project_id"

    @property
    def secrets(self) -> list[str]:
        return list(filter(None, [*super().secrets, os.environ.get(BIGQUERY_TOKEN)]))


ADAPTER = BigQueryAdapter
