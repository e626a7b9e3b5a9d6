"""The code location that `make dev` opens."""

from pathlib import Path

from example_project.forecast import departures_forecast
from example_project.raw_data import raw_tables
from rocky_dagster import rocky_definitions

defs = rocky_definitions(Path(__file__).parent, assets=[raw_tables, departures_forecast])
