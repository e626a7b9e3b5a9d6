"""What the pages show after a run from a terminal."""

import asyncio

import dagster as dg
import pytest
from dagster._core.definitions.asset_health.asset_materialization_health import (
    AssetMaterializationHealthState,
)
from dagster._core.loader import LoadingContextForTest

from rocky_dagster import rocky_history_sensor, rocky_source_sensor
from tests.dagster_integration.assets.support import key, materialize
from tests.dagster_integration.sensors.support import (
    YESTERDAY,
    Daemon,
    add_partitioned,
    load,
    materializations,
)
from tests.harness import INCREMENTAL


def failed(daemon, table):
    """What Dagster holds to have failed: True or False, or the partitions."""
    partitions = daemon.defs.resolve_asset_graph().get(key(table)).partitions_def
    loader = LoadingContextForTest(daemon.instance)
    health = AssetMaterializationHealthState.compute_for_asset(key(table), partitions, loader)
    subset = asyncio.run(health).failed_subset.value
    return {*subset.get_partition_keys()} if partitions else subset


def test_a_failure_turns_the_status_until_a_later_run_succeeds(shop, instance):
    daemon = Daemon(instance, *load(shop, rocky_history_sensor))
    materialize(daemon.defs, instance)
    daemon.tick()
    before = daemon.cursor
    shop.model("report", "SELECT\n    nope\nFROM orders")
    run_id = shop.command("run").json["run_id"]
    for cursor in (before, before):
        daemon.cursor = cursor
        daemon.tick()
    assert (failed(daemon, "orders"), failed(daemon, "report")) == (False, True)
    [run] = instance.get_runs(dg.RunsFilter(tags={"rocky/run_id": run_id}))
    assert "models/report.sql:2: " in instance.all_logs(run.run_id)[-1].message

    shop.model("report", "SELECT 1 AS total FROM orders")
    shop.run()
    daemon.tick()
    assert not failed(daemon, "report")


def test_a_failure_that_dagster_has_since_mended_leaves_the_status(shop, instance):
    daemon = Daemon(instance, *load(shop, rocky_history_sensor))
    daemon.tick()
    shop.model("report", "SELECT nope FROM orders")
    shop.command("run")
    shop.model("report", "SELECT 1 AS total FROM orders")
    materialize(daemon.defs, instance)
    daemon.tick()
    assert not failed(daemon, "report")


def test_a_failure_marks_the_partitions_that_it_was_to_build(shop, instance):
    add_partitioned(shop)
    daemon = Daemon(instance, *load(shop, rocky_history_sensor))
    shop.run("--model", "daily")
    daemon.tick()
    shop.sql("ALTER TABLE raw.events RENAME day TO renamed")
    assert shop.command("run", "--model", "daily", "--partition", YESTERDAY).code
    daemon.tick()
    assert failed(daemon, "daily") == {str(YESTERDAY)}


def test_the_source_sensor_gives_a_source_all_its_columns(shop, instance):
    Daemon(instance, *load(shop, rocky_source_sensor)).tick()
    [event] = materializations(instance, key("orders", "raw"))
    columns = event.metadata["dagster/column_schema"].value.columns
    assert [column.name for column in columns] == ["id", "customer", "amount", "updated_at"]
    assert columns[-1].type == "TIMESTAMP"


@pytest.mark.parametrize("target", [None, "dev", "own"])
def test_a_build_and_a_skip_have_column_types_history_and_health(shop, instance, target):
    shop.configure("""
        [run]
        skip_unchanged = true
        [targets.dev]
        schema = "dev_{schema}"
        [targets.own]
        schema = "dev_{schema}"
        path = "own.duckdb"
    """)
    daemon = Daemon(instance, *load(shop, rocky_history_sensor, project={"target": target}))
    daemon.tick()
    for _ in range(2):
        shop.run(*["--target", target] * bool(target))
    daemon.tick()
    events = materializations(instance, key("orders"))
    for event in events:
        columns = event.metadata["dagster/column_schema"].value.columns
        assert [(c.name, c.type) for c in columns] == [("id", "INTEGER"), ("amount", "INTEGER")]
        assert event.metadata["rocky/health_score"].value == 1
    assert [len(event.metadata["rocky/history"].records) for event in events] == [1, 2]


def test_the_hint_of_a_terminal_run_names_the_launchpads_option(shop, instance):
    shop.model("kept", "SELECT id, updated_at FROM raw.orders", INCREMENTAL)
    daemon = Daemon(instance, *load(shop, rocky_history_sensor))
    shop.run()
    daemon.tick()
    shop.sql("ALTER TABLE raw.orders ALTER id TYPE VARCHAR USING 'no' || id")
    answer = shop.command("run", "--model", "kept")
    assert "--full-refresh" in answer.stderr
    daemon.tick()
    [run] = instance.get_runs(dg.RunsFilter(tags={"rocky/run_id": answer.json["run_id"]}))
    message = instance.all_logs(run.run_id)[-1].message
    assert "`full_refresh: true` in the launchpad" in message
    assert "--full-refresh" not in message
