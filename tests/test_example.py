"""The example project, on the real data, through Dagster."""

import shutil
from datetime import date

import dagster as dg
import duckdb
from dagster._core.workspace.autodiscovery import loadable_targets_from_python_module

from example_project.definitions import defs
from example_project.partitioned import definitions as partitioned
from example_project.tour import copy_project, tour
from rocky_dagster import rocky_definitions
from tests.harness import Sandbox

MARTS = "carrier_monthly carrier_scorecard daily_departures fleet_age seat_capacity weather_impact"


def test_the_code_location_loads():
    [target] = loadable_targets_from_python_module("example_project.definitions", None)
    assert target.target_definition is defs
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    external = [node.key for node in graph.asset_nodes if not node.is_materializable]
    assert external == [dg.AssetKey("rocky_flights_runs")]
    assert all(node.description for node in graph.asset_nodes)
    daily = graph.get(dg.AssetKey(["flights", "punctuality", "punctuality_daily"]))
    assert daily.parent_keys == {dg.AssetKey(["flights", "core", "fct_flights"])}


def test_the_tour_builds_what_it_says_and_ends_as_a_clean_build_would(tmp_path):
    project = Sandbox(tmp_path, database="flights.duckdb")
    with dg.DagsterInstance.ephemeral() as instance:
        first, unchanged, new_month, delayed, corrected, refactored, deferred = tour(
            copy_project(tmp_path), instance
        )
        checks = instance.event_log_storage.get_asset_check_summary_records(
            list(defs.resolve_asset_graph().asset_check_keys)
        )
        statuses = {r.status.value for c in checks.values() if (r := c.last_check_execution_record)}
        for key in instance.get_asset_keys():
            shown = instance.get_latest_materialization_event(key).asset_materialization.metadata
            assert shown["dagster/row_count"].value and shown["dagster/column_schema"].value, key
            assert "rocky/alerts" not in shown, key

    assert statuses == {"SUCCEEDED"}
    assert len(first.built) == len(first.events) == 19
    assert unchanged.built == set()
    assert {"fct_flights", "weather_impact", "departures_outlook"} <= new_month.built
    assert not {"dim_planes", "dim_airports"} & new_month.built
    assert {event.model: event.slices for event in delayed.events if event.slices} == {
        "fct_flights": "1 of 60 days",  # in UTC, the last flights of February leave in March
        "daily_departures": "1 of 59 days",
        "carrier_monthly": "1 of 2 months",
    }
    assert project.rows(
        "core.fct_flights WHERE flight_date = '2013-01-01' AND flight_number = 1545",
        "departure_delay_minutes",
    ) == [(92,)]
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
    assert project.rows("forecast.departures_outlook", "origin_code, forecast_date") == [
        (airport, date(2013, 3, 7)) for airport in ("EWR", "JFK", "LGA")
    ]
    assert project.rows("core.dim_airports WHERE airport_code IN ('HNL', 'ORD')", "region") == [
        ("Central",),
        ("Other",),
    ]
    assert project.command("test").json["unit_tests"]["passed"] == 1
    assert project.command("compliance", "--lineage").json["exceptions"] == []
    assert project.rows("masked.aircraft_last_seen", "DISTINCT length(tail_number)")[0] == (64,)
    project.run("--shadow", "--shadow-schema", "clean")
    with duckdb.connect(project.database) as connection:
        for mart in MARTS.split():
            tables = [connection.sql(f"FROM {s}.{mart} ORDER BY ALL") for s in ("marts", "clean")]
            assert tables[0].fetchall() == tables[1].fetchall() != []


def test_the_partitioned_models_add_days_up_to_months(tmp_path):
    project = Sandbox(tmp_path, database="flights.duckdb")
    project.sql("""
        CREATE SCHEMA core;
        CREATE TABLE core.fct_flights (flight_date DATE, carrier_code TEXT, is_on_time BOOLEAN);
        INSERT INTO core.fct_flights VALUES
            ('2013-01-01', 'UA', true), ('2013-01-31', 'UA', false), ('2013-01-31', 'UA', NULL),
            ('2013-02-01', 'UA', true)
    """)
    source = partitioned.project.root
    root = shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns(".*"))
    copy = rocky_definitions(root, translator=partitioned.Only2013(), operations=False)
    graph = copy.resolve_asset_graph()

    def backfill(model, first, last):
        key = dg.AssetKey(["flights", "punctuality", model])
        edges = {"start": first, "end": last}
        dg.materialize(
            copy.assets,
            selection=[key],
            resources=copy.resources,
            tags={f"dagster/asset_partition_range_{edge}": at for edge, at in edges.items()},
        )
        return graph.get(key).partitions_def.get_num_partitions()

    assert backfill("punctuality_daily", "2013-01-01", "2013-02-28") == 365
    assert backfill("punctuality_monthly", "2013-01", "2013-02") == 12
    assert project.rows("punctuality.punctuality_monthly") == [
        (date(2013, 1, 1), "UA", 3, 50),
        (date(2013, 2, 1), "UA", 1, 100),
    ]
