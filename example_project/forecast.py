"""A Python asset downstream of the SQL models."""

from statistics import linear_regression

import dagster as dg

from rocky_dagster import RockyResource

_DAYS_AHEAD = 7


@dg.asset(deps=[["flights", "marts", "daily_departures"]], group_name="reports", kinds={"python"})
def departures_forecast(rocky: RockyResource) -> dg.MaterializeResult[None]:
    """Departures a week from now at each airport, on a straight line through the days so far."""
    with rocky.connect() as connection:
        series = connection.execute(
            "SELECT origin_code, list(departures ORDER BY flight_date) "
            f"FROM {rocky.project.table('daily_departures')} GROUP BY ALL ORDER BY ALL"
        ).fetchall()
    forecast = {}
    for airport, departures in series:
        slope, intercept = linear_regression(range(len(departures)), departures)
        forecast[airport] = round(intercept + slope * (len(departures) - 1 + _DAYS_AHEAD))
    return dg.MaterializeResult(metadata=forecast)
