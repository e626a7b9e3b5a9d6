"""What recorded work costs. None means that it cannot be priced, which is not the same as free."""

from dataclasses import dataclass

from rocky_engine.project.config import DEFAULT, Config, CostConfig

_DBU_PER_HOUR = {
    "2xsmall": 4,
    "xsmall": 6,
    "small": 12,
    "medium": 24,
    "large": 40,
    "xlarge": 80,
    "2xlarge": 144,
    "3xlarge": 272,
    "4xlarge": 528,
}
_USD_PER_TERABYTE_SCANNED = 6.25
_MS_PER_HOUR = 3_600_000


@dataclass(frozen=True)
class Prices:
    adapter_type: str | None
    rates: CostConfig

    @classmethod
    def of(cls, config: Config) -> "Prices":
        """The prices of the adapter named `default`, or else of the first one declared."""
        adapter = config.adapter.get(DEFAULT) or next(iter(config.adapter.values()), None)
        return cls(adapter.type if adapter else None, config.cost)

    def cost(self, duration_ms: int, bytes_scanned: int | None = None) -> float | None:
        """Every formula is linear, so a sum of builds can be priced in one call."""
        match self.adapter_type:
            case "databricks" | "snowflake":
                return dbu_cost(self.rates, duration_ms)
            case "bigquery" if bytes_scanned is not None:
                return bytes_scanned / 10**12 * _USD_PER_TERABYTE_SCANNED
            case "duckdb":
                return self.rates.of(duration_ms)
            case "trino" if self.rates.compute_cost_per_machine_hour is not None:
                return self.rates.of(duration_ms)
            case _:
                return None


def dbu_cost(rates: CostConfig, milliseconds: float) -> float:
    """The dollars for this much time on a warehouse of the configured size."""
    size = rates.warehouse_size.lower().replace("-", "")
    per_hour = _DBU_PER_HOUR.get(size, _DBU_PER_HOUR["medium"])
    return milliseconds / _MS_PER_HOUR * per_hour * rates.compute_cost_per_dbu
