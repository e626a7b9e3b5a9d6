"""SQL models as Dagster assets.

from rocky_dagster import rocky_definitions

defs = rocky_definitions("analytics/", assets=[raw_orders, forecast])
"""

from rocky_dagster.assets import rocky_assets
from rocky_dagster.automation import eager_on_change
from rocky_dagster.definitions import rocky_definitions
from rocky_dagster.nodes import RockyColumn, RockyModel, RockySeed, RockySource
from rocky_dagster.project import RockyProject
from rocky_dagster.resource import RockyResource
from rocky_dagster.translator import RockyTranslator

__all__ = [
    "RockyColumn",
    "RockyModel",
    "RockyProject",
    "RockyResource",
    "RockySeed",
    "RockySource",
    "RockyTranslator",
    "eager_on_change",
    "rocky_assets",
    "rocky_definitions",
]
