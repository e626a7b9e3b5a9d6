"""A Python asset between SQL models: it reads one, and another reads it."""

from datetime import timedelta
from statistics import linear_regression

import dagster as dg

from example_project.raw_data import columns_of
from rocky_dagster import RockyResource

_DAYS_AHEAD = 7


@dg.asset(
    # The key of the source that departures_outlook reads, which makes this asset its parent.
    key=["flights", "forecast", "departures_forecast"],
    deps=[["flights", "marts", "daily_departures"]],
    group_name="forecast",
    kinds={"python", "duckdb"},
    owners=["team:data-science"],
)
def departures_forecast(rocky: RockyResource) -> dg.MaterializeResult[None]:
    """Departures a week ahead at each airport, on a straight line through the days so far."""
    with rocky.connect() as connection:
        series = connection.execute(
            "SELECT origin_code, max(flight_date), list(departures ORDER BY flight_date) "
            f"FROM {rocky.project.table('daily_departures')} GROUP BY ALL ORDER BY ALL"
        ).fetchall()
        rows = [
            (airport, last_day + timedelta(days=_DAYS_AHEAD), _extrapolated(departures))
            for airport, last_day, departures in series
        ]
        connection.begin()
        connection.execute("CREATE SCHEMA IF NOT EXISTS forecast")
        connection.execute(
            "CREATE OR REPLACE TABLE forecast.departures_forecast "
            "(origin_code VARCHAR, forecast_date DATE, departures INTEGER)"
        )
        connection.executemany("INSERT INTO forecast.departures_forecast VALUES (?, ?, ?)", rows)
        connection.commit()
        columns = columns_of(connection, "forecast.departures_forecast")
    figures = {airport: count for airport, _, count in rows}
    return dg.MaterializeResult(
        metadata={"dagster/row_count": len(rows), "dagster/column_schema": columns, **figures}
    )


def _extrapolated(departures: list[int]) -> int:
    slope, intercept = linear_regression(range(len(departures)), departures)
    return round(intercept + slope * (len(departures) - 1 + _DAYS_AHEAD))
