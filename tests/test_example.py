"""The example project, on the real data, through Dagster."""

import dagster as dg
import duckdb

from example_project.definitions import defs
from example_project.tour import copy_project, tour
from tests.harness import Sandbox

MARTS = "carrier_monthly carrier_scorecard daily_departures fleet_age seat_capacity weather_impact"


def test_the_code_location_loads():
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    assert all(graph.get(key).is_materializable for key in graph.get_all_asset_keys())


def test_the_tour_builds_what_it_says_and_ends_as_a_clean_build_would(tmp_path):
    project = Sandbox(tmp_path, database="flights.duckdb")
    with dg.DagsterInstance.ephemeral() as instance:
        first, unchanged, new_month, corrected, refactored, deferred = tour(
            copy_project(tmp_path), instance
        )

    assert len(first.built) == len(first.events) == 18
    assert unchanged.built == set()
    assert {"fct_flights", "weather_impact"} <= new_month.built
    assert not {"dim_planes", "dim_airports"} & new_month.built
    assert corrected.built == {"stg_planes", "dim_planes", "planes_history", "seat_capacity"}
    assert refactored.built == {"carrier_monthly"}
    assert deferred.events[0].deferred["fct_flights"] == "flights.core.fct_flights"
    assert [t for t in project.tables() if t.startswith("dev_")] == ["dev_marts.route_summary"]

    # January and February of 2013 had 27,004 and 24,951 flights.
    assert project.rows("core.fct_flights", "count(*), count(DISTINCT flight_id)") == [
        (51955, 51955)
    ]
    versions = project.rows("core.planes_history WHERE tail_number = 'N14228'", "seats, is_current")
    assert versions == [(149, False), (150, True)]
    assert project.command("test").json["unit_tests"]["passed"] == 1
    project.run("--shadow", "--shadow-schema", "clean")
    with duckdb.connect(project.database) as connection:
        for mart in MARTS.split():
            tables = [connection.sql(f"FROM {s}.{mart} ORDER BY ALL") for s in ("marts", "clean")]
            assert tables[0].fetchall() == tables[1].fetchall() != []
