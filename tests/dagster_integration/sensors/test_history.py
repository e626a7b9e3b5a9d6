import shutil

import dagster as dg
import pytest

from rocky_dagster import RockyTranslator, rocky_history_sensor
from rocky_dagster.sensors import history
from rocky_engine import api
from tests.dagster_integration.assets.support import key, materialize
from tests.dagster_integration.sensors.support import (
    POSITIVE,
    TODAY,
    YESTERDAY,
    Daemon,
    add_partitioned,
    check_results,
    load,
    materializations,
    observations,
    values,
)
from tests.harness import THIRD_ORDER


@pytest.fixture
def start(shop, instance):
    def start(**arguments):
        daemon = Daemon(instance, *load(shop, rocky_history_sensor, **arguments))
        daemon.tick()
        return daemon

    return start


def run(shop, *flags):
    return shop.run(*flags).json["run_id"]


def reported(instance, table):
    return values(materializations(instance, key(table)), "rocky/run_id")


def test_outside_runs_appear_once_and_dagsters_own_not_again(shop, start, instance):
    daemon = start()
    first, second = run(shop), run(shop)
    daemon.tick()
    daemon.tick()
    assert reported(instance, "report") == [first, second]
    built, skipped = materializations(instance, key("report"))
    assert values([built, skipped], "rocky/decision") == ["build", "skip"]
    assert built.tags["dagster/data_version"] == skipped.tags["dagster/data_version"]
    assert daemon.status("report") == "FRESH"

    materialize(daemon.defs, instance, key("orders"))
    assert daemon.skip_message() == "No new run from outside Dagster."
    assert daemon.status("report") == "FRESH"
    shop.sql(THIRD_ORDER)
    run(shop, "--model", "orders")
    daemon.tick()
    assert daemon.status("report") == "STALE"


def test_a_source_version_from_after_the_build_is_not_taken_as_read(shop, start, instance):
    daemon = start()
    run(shop)
    newer = dg.AssetMaterialization(key("orders", "raw"), tags={"dagster/data_version": "2"})
    instance.report_runless_asset_event(newer)
    daemon.tick()
    assert daemon.status("orders") == "STALE"


def test_a_lost_cursor_repeats_nothing(shop, start, instance):
    shop.model("orders", "SELECT id, amount FROM raw.orders", POSITIVE)
    daemon = start()
    before, runs = daemon.cursor, [run(shop), run(shop)]
    for cursor in (before, before, None, "edited by hand"):
        daemon.cursor = cursor
        daemon.tick()
    assert reported(instance, "orders") == runs
    assert check_results(instance, "orders", "positive") == [True, True]


def test_of_a_long_history_only_each_models_last_turn_is_reported(shop, start, instance):
    _, whole, last = run(shop), run(shop), run(shop, "--model", "orders")
    run(shop, "--target", "dev")
    start()
    assert (reported(instance, "orders"), reported(instance, "report")) == ([last], [whole])


def test_a_run_appears_only_where_it_wrote(shop, start, instance):
    production = start()
    shop.command("branch", "create", "mine")
    in_dev = run(shop, "--target", "dev")
    run(shop, "--branch", "mine")
    run(shop, "--shadow")
    production.tick()
    assert not instance.all_asset_keys()

    run(shop)
    start(project={"target": "dev"})
    assert reported(instance, "report") == [in_dev]


def test_check_results_and_failures(shop, start, instance):
    shop.model("orders", "SELECT id, amount::INTEGER AS amount FROM raw.orders", POSITIVE)
    daemon = start()
    run(shop)
    shop.sql("UPDATE raw.orders SET amount = -1")
    shop.command("run")
    shop.sql("ALTER TABLE raw.orders ALTER amount TYPE TEXT USING 'many'")
    shop.command("run")
    daemon.tick()
    assert check_results(instance, "orders", "positive") == [True, False]
    assert check_results(instance, "orders", "quality") == [True]
    assert len(reported(instance, "orders")) == 1
    errors = values(observations(instance, key("orders")), "rocky/error")
    assert len(errors) == 2 and "many" in str(errors) and "was not published" in str(errors)


def test_a_newer_failed_check_in_dagster_stands_over_an_older_outside_build(shop, start, instance):
    shop.model("orders", "SELECT id, amount FROM raw.orders", POSITIVE)
    daemon = start()
    outside = run(shop)
    shop.sql("UPDATE raw.orders SET amount = -1")
    materialize(daemon.defs, instance, key("orders"), raise_on_error=False)
    daemon.tick()
    assert reported(instance, "orders") == [outside]
    assert check_results(instance, "orders", "positive") == [False]


def test_a_run_that_dagster_has_overtaken_does_not_become_the_latest(shop, start, instance):
    shop.model("orders", "SELECT id, amount FROM raw.orders", POSITIVE)
    daemon = start()
    outside = run(shop)
    shop.sql("UPDATE raw.orders SET amount = 1")
    materialize(daemon.defs, instance, key("orders"))
    daemon.tick()
    assert outside not in reported(instance, "orders")
    assert values(observations(instance, key("orders")), "rocky/run_id") == [outside]
    assert check_results(instance, "orders", "positive") == [True]
    assert (reported(instance, "report"), daemon.status("report")) == ([outside], "STALE")


def test_each_partition_is_reported_even_if_that_takes_many_ticks(
    shop, start, instance, monkeypatch
):
    add_partitioned(shop)
    daemon = start()
    run(shop)
    monkeypatch.setattr(history, "TICK_SECONDS", 0)
    assert daemon.skip_message().startswith("Reported 1 ")
    for _ in range(8):
        daemon.tick()
    daily = materializations(instance, key("daily"))
    assert [materialization.partition for materialization in daily] == [str(YESTERDAY), str(TODAY)]
    assert ["rocky/cost_usd" in materialization.metadata for materialization in daily] == [
        False,
        True,
    ]
    assert instance.get_materialized_partitions(key("monthly")) == {f"{TODAY:%Y-%m}"}
    assert daemon.status("overall") == "FRESH"


def test_a_skipped_partition_is_reported_with_its_version(shop, start, instance):
    add_partitioned(shop)
    daemon = start()
    run(shop)
    run(shop)
    daemon.tick()
    *_, built, skipped = materializations(instance, key("daily"))
    assert built.partition == skipped.partition == str(TODAY)
    assert values([built, skipped], "rocky/decision") == ["build", "skip"]
    assert built.tags["dagster/data_version"] == skipped.tags["dagster/data_version"]
    assert observations(instance, key("daily")) == []


@pytest.mark.parametrize("fate", ["deleted", "restored", "swept", "corrupt"])
def test_the_cursor_survives_the_store(shop, start, instance, fate):
    daemon, backup = start(), shop.root / "backup"
    runs = [run(shop)]
    shutil.copy(shop.state, backup)
    runs += [run(shop), run(shop)]
    daemon.tick()
    if fate == "restored":
        shutil.copy(backup, shop.state)
    elif fate == "swept":
        runs.append(run(shop))
        shop.configure("[state.retention]\nmax_age_days = 0\nmin_runs_kept = 0")
        assert shop.command("state", "retention", "sweep").code == 0
        assert shop.command("history").json["count"] == 1
    else:
        if fate == "corrupt":
            shop.state.write_text("not a store" * 100)
            assert "corrupt" in daemon.skip_message()
        shop.state.unlink()
    runs.append(run(shop))
    daemon.tick()
    assert reported(instance, "report") == runs


def test_it_uses_the_translators_keys_and_passes_over_unknown_models(shop, start, instance):
    class Short(RockyTranslator):
        def get_asset_spec(self, node):
            return super().get_asset_spec(node).replace_attributes(key=[node.schema, node.name])

    daemon = start(translator=Short())
    shop.model("extra", "SELECT 1 AS n")
    run(shop)
    daemon.tick()
    assert {k.to_user_string() for k in instance.all_asset_keys()} == {"main/orders", "main/report"}


def test_a_model_that_was_built_before_its_asset_loaded_appears_afterwards(shop, start, instance):
    daemon = start()
    shop.model("extra", "SELECT total FROM report")
    built = run(shop)
    # The release's cursor has only these.
    daemon.cursor = api.RunCursor.first().model_dump_json(include={"mark", "backlog_until"})
    daemon.tick()
    daemon = Daemon(instance, *load(shop, rocky_history_sensor), daemon.cursor)
    for _ in range(2):
        daemon.tick()
        assert reported(instance, "extra") == reported(instance, "report") == [built]
    assert (daemon.status("extra"), shop.rows("extra")) == ("FRESH", [(30,)])
