"""The partitioned models. Their source is the first project's `fct_flights`."""

from pathlib import Path

import dagster as dg

from rocky_dagster import RockyModel, RockyProject, RockySource, RockyTranslator, rocky_definitions

_PARTITIONS: dict[str, dg.TimeWindowPartitionsDefinition] = {
    "punctuality_daily": dg.DailyPartitionsDefinition("2013-01-01", end_date="2014-01-01"),
    "punctuality_monthly": dg.MonthlyPartitionsDefinition("2013-01", "2014-01", fmt="%Y-%m"),
}


class Only2013(RockyTranslator):
    """Partitions run up to today by default, and thousands of those would be empty."""

    def get_asset_spec(self, node: RockyModel | RockySource) -> dg.AssetSpec:
        spec = super().get_asset_spec(node)
        return spec.replace_attributes(partitions_def=_PARTITIONS.get(node.name))


project = RockyProject(Path(__file__).parent)
defs = rocky_definitions(project, name="partitioned", translator=Only2013(), operations=False)
