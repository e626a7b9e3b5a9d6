import json

import dagster as dg
import pytest

from rocky_dagster import RockyResource, rocky_defer_sensor
from rocky_engine.features.scheduling import edits
from tests.dagster_integration.assets.support import (
    decisions,
    definitions,
    events,
    key,
    materialize,
)
from tests.dagster_integration.sensors.support import (
    TODAY,
    Daemon,
    add_partitioned,
    load,
    materializations,
    names,
    observations,
)
from tests.harness import INCREMENTAL, THIRD_ORDER

DEV = {"target": "dev"}
DOUBLED = "SELECT id, amount * 2 AS amount FROM raw.orders"
BIGGEST = "SELECT max(amount) AS total FROM orders"


@pytest.fixture
def start(shop, instance):
    def start(**arguments):
        shop.run()
        return Daemon(instance, *load(shop, rocky_defer_sensor, **arguments))

    return start


def previewed(daemon):
    [request] = daemon.tick().run_requests
    return request.run_config["ops"]["preview"]["config"]["models"]


def test_in_a_target_an_edit_is_one_deferred_asset_run(shop, start):
    daemon = start(project=DEV)
    assert daemon.skip_message() == "No model differs from production."
    shop.model("report", BIGGEST)

    result = daemon.tick_and_launch()

    assert decisions(result) == {"report": "build"}
    assert events(result)["report"]["rocky/deferred"] == {"orders": "shop.main.orders"}
    assert (shop.rows("dev_main.report"), shop.rows("report")) == ([(20,)], [(30,)])
    assert "dev_main.orders" not in shop.tables()
    assert daemon.skip_message() == "Already requested: report."


def test_in_production_it_is_a_preview_with_the_children(shop, start, instance):
    daemon = start(include_children=True, branch="edits")
    shop.model("orders", DOUBLED)

    assert daemon.tick_and_launch().success

    assert (shop.rows("branch__edits.report"), shop.rows("report")) == ([(60,)], [(30,)])
    assert len(observations(instance, key("report"))) == 1
    assert not materializations(instance, key("report"))


def test_a_cosmetic_edit_requests_nothing(shop, start):
    daemon = start()
    shop.model("report", "-- why\nselect SUM(amount) as total\nfrom orders", 'description = "Sum"')
    assert daemon.skip_message() == "No model differs from production."


def test_an_edit_is_requested_again_only_when_its_build_is_outdated(shop, start):
    daemon = start()
    shop.model("report", BIGGEST)
    assert previewed(daemon) == ["report"]
    shop.model("orders", DOUBLED)
    assert previewed(daemon) == ["orders", "report"]
    shop.model("orders", "SELECT id, amount FROM raw.orders")
    assert previewed(daemon) == ["report"]
    shop.model("orders", DOUBLED)
    assert previewed(daemon) == ["orders", "report"]
    shop.run("--model", "orders")
    assert daemon.skip_message() == "Already requested: report."


def test_an_edit_that_was_undone_and_made_again_is_previewed_again(shop, start):
    daemon = start()
    published = (shop.root / "models/report.sql").read_text()
    shop.model("report", BIGGEST)
    daemon.tick_and_launch()
    # The release's cursor has only this.
    daemon.cursor = json.dumps({"marks": json.loads(daemon.cursor)["marks"]})
    assert daemon.skip_message() == "Already requested: report."
    shop.model("report", published)
    assert daemon.skip_message() == "No model differs from production."
    shop.sql(THIRD_ORDER)
    shop.run()
    shop.model("report", BIGGEST)
    daemon.tick_and_launch()
    assert shop.rows("branch__preview.report") == [(30,)]


def test_what_production_has_never_built_is_previewed_only_for_an_edit(shop, instance):
    shop.model("above", "SELECT total FROM report")
    shop.model("aside", "SELECT 1 AS n")
    shop.run("--model", "orders")
    daemon = Daemon(instance, *load(shop, rocky_defer_sensor))
    assert daemon.skip_message() == "No model differs from production."
    shop.model("above", "SELECT -total AS total FROM report")
    daemon.tick_and_launch()
    assert shop.rows("branch__preview.above") == [(-30,)]
    previews = {table for table in shop.tables() if table.startswith("branch__")}
    assert previews == {"branch__preview.above", "branch__preview.report"}

    shop.model("above", "SELECT total FROM report")
    shop.model("added", "SELECT 2 AS n")
    shop.run("--model", "orders")
    assert previewed(daemon) == ["added"]


def test_what_a_run_built_before_it_failed_is_no_edit(shop, start):
    daemon = start()
    shop.model("orders", DOUBLED)
    shop.model("report", "SELECT error('no') AS total FROM orders")
    assert shop.command("run").code
    assert previewed(daemon) == ["report"]


def test_the_cursor_does_not_grow_with_the_edits(shop, start, monkeypatch):
    monkeypatch.setattr(edits, "_ITEMIZED", 5)
    daemon = start()
    for number in range(30):
        shop.model(f"new_{number}", f"SELECT {number} AS n")
    assert len(previewed(daemon)) == 30
    assert len(daemon.cursor) < 50
    assert daemon.skip_message().endswith("and 25 more.")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("models/report.sql", "SELECT max(amount) AS total FR om ("),
        ("models/report.sql", ""),
        ("models/orders.toml", "[tags"),
        ("rocky.toml", "[adapter"),
    ],
)
def test_a_half_saved_file_is_a_skip_that_loses_no_edit(shop, start, file, text):
    daemon = start()
    shop.model("report", BIGGEST)
    whole = (shop.root / file).read_text()
    shop.write(file, text)
    assert file in daemon.skip_message()
    shop.write(file, whole)
    assert previewed(daemon) == ["report"]


def test_without_a_production_it_does_not_build_everything(shop, instance):
    daemon = Daemon(instance, *load(shop, rocky_defer_sensor, project=DEV))
    assert "run production once" in daemon.skip_message()
    shop.run("--target", "dev")
    assert "holds no production run" in daemon.skip_message()


def test_it_compares_with_the_store_that_the_resource_defers_to(shop, start):
    options = {"defer": False, "defer_to_state": "production.db"}
    daemon = start(project=DEV, options=options)
    shop.state.rename(shop.root / "production.db")
    shop.model("report", BIGGEST)
    assert decisions(daemon.tick_and_launch()) == {"report": "build"}


def test_an_asset_run_waits_for_a_reload_and_a_preview_does_not(shop, start, instance):
    assets, preview = start(project=DEV), start(target="dev")
    shop.model("extra", "SELECT total FROM report")

    assert "reload the code location" in assets.skip_message()
    assert preview.tick_and_launch().success
    assert shop.rows("dev_main.extra") == [(30,)]
    reloaded = Daemon(instance, *load(shop, rocky_defer_sensor, project=DEV), assets.cursor)
    assert set(decisions(reloaded.tick_and_launch())) == {"extra"}


def test_a_second_edit_of_an_incremental_model_replaces_the_firsts_rows(shop, start):
    shop.model("log", "SELECT amount, updated_at FROM raw.orders", INCREMENTAL)
    daemon = start()
    for factor in (2, 3):
        shop.model("log", f"SELECT amount * {factor} AS amount, updated_at FROM raw.orders")
        daemon.tick_and_launch()
    assert shop.rows("branch__preview.log", "amount") == [(30,), (60,)]


def test_a_child_with_other_partitions_is_not_built_on_productions_parent(shop, start):
    add_partitioned(shop)
    daemon = start(project=DEV, include_children=True)
    shop.model(
        "daily", "SELECT day, -n AS n FROM raw.events WHERE day >= @start_date AND day < @end_date"
    )

    [request] = daemon.tick().run_requests
    daemon.launch(request)

    assert (names(request), request.partition_key) == (["daily"], str(TODAY))
    assert shop.rows("dev_main.daily") == [(TODAY, -2)]


def test_what_production_is_still_building_is_no_edit(shop, instance):
    said = []

    @dg.asset(key=key("scores", "raw"), deps=[key("orders")])
    def scores(rocky: RockyResource):
        said.append(daemon.skip_message())
        with rocky.connect() as connection:
            said.append(daemon.skip_message())
            connection.execute("CREATE TABLE raw.scores AS SELECT 1 AS score")

    shop.model("scored", "FROM raw.scores")
    daemon = Daemon(instance, *load(shop, rocky_defer_sensor, assets=[scores]))
    materialize(definitions(shop, assets=[scores]), instance)
    assert "Waiting for production's run" in said[0]
    assert "a run holds the warehouse" in said[1]
    assert daemon.skip_message() == "No model differs from production."
