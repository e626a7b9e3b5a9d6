"""What a Databricks SQL warehouse can do, and how to sign in to it."""

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability


class DatabricksAdapter(Adapter):
    capabilities = frozenset(
        {Capability.MATERIALIZED_VIEWS, Capability.MASKING_POLICIES, Capability.RETENTION}
    )
    default_timeout = 120
    default_schema = "default"
    required_keys = ("host", "http_path")
    logins = (("token",), ("client_id", "client_secret"))


ADAPTER = DatabricksAdapter
