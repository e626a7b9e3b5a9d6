"""What a Trino cluster can do, and how to sign in to it."""

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.config import CostConfig
from rocky_engine.adapters.trino.upkeep import IcebergUpkeep


class TrinoAdapter(Adapter):
    capabilities = frozenset({Capability.FREE_SCANS, Capability.SESSION_TIME_ZONES})
    upkeep = IcebergUpkeep()
    default_timeout = 300
    required_keys = ("host",)
    logins = (("token",), ("username",))

    @classmethod
    def cost(cls, rates: CostConfig, duration_ms: int, bytes_scanned: int | None) -> float | None:
        is_priced = rates.compute_cost_per_machine_hour is not None
        return rates.machine_time(duration_ms) if is_priced else None


ADAPTER = TrinoAdapter
