"""SQL models as Dagster assets.

from rocky_dagster import rocky_definitions

defs = rocky_definitions("analytics/", assets=[raw_orders, forecast])
"""

from rocky_dagster.assets import rocky_assets
from rocky_dagster.definitions import rocky_definitions
from rocky_dagster.project import RockyProject
from rocky_dagster.resource import RockyResource
from rocky_dagster.translator import RockyModel, RockySource, RockyTranslator

__all__ = [
    "RockyModel",
    "RockyProject",
    "RockyResource",
    "RockySource",
    "RockyTranslator",
    "rocky_assets",
    "rocky_definitions",
]
