"""What recorded work costs. None means that it cannot be priced, which is not the same as free."""

from dataclasses import dataclass

from rocky_engine.model.config import DEFAULT, Config, CostConfig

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
_CREDITS_PER_HOUR = {
    "xsmall": 1,
    "small": 2,
    "medium": 4,
    "large": 8,
    "xlarge": 16,
    "2xlarge": 32,
    "3xlarge": 64,
    "4xlarge": 128,
    "5xlarge": 256,
    "6xlarge": 512,
}
_USD_PER_TIB_BILLED = 6.25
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
                return self.warehouse_time(duration_ms)
            case "bigquery" if bytes_scanned is not None:
                return bytes_scanned / 2**40 * _USD_PER_TIB_BILLED
            case "duckdb":
                return self.rates.of(duration_ms)
            case "trino" if self.rates.compute_cost_per_machine_hour is not None:
                return self.rates.of(duration_ms)
            case _:
                return None

    def warehouse_time(self, milliseconds: float) -> float:
        """The dollars for this much time on a warehouse of the configured size."""
        rates, given = self.rates, self.rates.model_fields_set
        # A project that has set only a DBU price has chosen it to fit the DBU table.
        in_dbu = "compute_cost_per_dbu" in given and "compute_cost_per_credit" not in given
        if self.adapter_type == "snowflake" and not in_dbu:
            units, price = _CREDITS_PER_HOUR, rates.compute_cost_per_credit
        else:
            units, price = _DBU_PER_HOUR, rates.compute_cost_per_dbu
        size = rates.warehouse_size.lower().replace("-", "")
        return milliseconds / _MS_PER_HOUR * units.get(size, units["medium"]) * price
