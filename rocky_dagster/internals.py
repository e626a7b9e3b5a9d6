"""All that this package uses of Dagster beyond its public API."""

from dagster._core.definitions.assets.graph.asset_graph import AssetGraph as AssetGraph
