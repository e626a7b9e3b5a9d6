"""What a Databricks SQL warehouse can do, and how to sign in to it."""

from dataclasses import dataclass

from pydantic import SecretStr

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.config import AdapterConfig, CostConfig
from rocky_engine.adapters.databricks.upkeep import DatabricksUpkeep


class DatabricksConfig(AdapterConfig):
    http_path: str | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None


@dataclass(frozen=True)
class DatabricksAdapter(Adapter):
    config: DatabricksConfig

    settings = DatabricksConfig
    upkeep = DatabricksUpkeep()
    capabilities = frozenset(
        {Capability.MATERIALIZED_VIEWS, Capability.MASKING_POLICIES, Capability.RETENTION}
    )
    default_timeout = 120
    default_schema = "default"
    required_keys = ("host", "http_path")
    logins = (("token",), ("client_id", "client_secret"))

    def create_clause(self, kind: str, target_lag: str | None = None) -> str:
        return "USING DELTA" if kind == "table" else ""

    @classmethod
    def cost(cls, rates: CostConfig, duration_ms: int, bytes_scanned: int | None) -> float | None:
        return rates.dbu_time(duration_ms)


ADAPTER = DatabricksAdapter
