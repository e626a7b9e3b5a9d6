"""What recorded work costs. None means that it cannot be priced, which is not the same as free."""

from dataclasses import dataclass

from rocky_engine.adapters.adapter import adapter_class
from rocky_engine.adapters.config import CostConfig


@dataclass(frozen=True)
class Prices:
    adapter_type: str | None
    rates: CostConfig

    def cost(self, duration_ms: int, bytes_scanned: int | None = None) -> float | None:
        """Return the dollars for some work. Prices are linear, so it may be a sum of builds."""
        return adapter_class(self.adapter_type).cost(self.rates, duration_ms, bytes_scanned)

    def warehouse_time(self, milliseconds: float) -> float:
        """The dollars for this much time on a warehouse of the configured size."""
        return adapter_class(self.adapter_type).warehouse_time(self.rates, milliseconds)
