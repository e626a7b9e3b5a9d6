"""Ownership and changes of logic, from the launchpad."""

from tests.dagster_integration.assets.support import definitions, events, key, materialize
from tests.harness import INCREMENTAL


def test_adopt_is_an_option_of_the_run(shop, instance):
    shop.sql("CREATE TABLE orders AS SELECT 99 AS id")
    assert not materialize(definitions(shop), instance, raise_on_error=False).success
    assert shop.rows("orders") == [(99,)]
    materialize(definitions(shop), instance, config={"adopt": True})
    assert shop.rows("orders") == [(1, 10), (2, 20)]


def test_an_edit_reaches_kept_rows_one_asset_at_a_time(shop, instance):
    shop.model("orders", "SELECT id, amount, updated_at FROM raw.orders")
    shop.model("kept", "SELECT * FROM orders", INCREMENTAL)
    materialize(definitions(shop), instance)
    shop.model("orders", "SELECT id, amount + 1 AS amount, updated_at FROM raw.orders")
    materialize(definitions(shop), instance, key("orders"))
    reason = events(materialize(definitions(shop), instance, key("kept")))["kept"]["rocky/reason"]
    assert reason.startswith("the logic of orders changed, so all its rows are rebuilt")
    assert shop.rows("kept", "amount") == [(11,), (21,)]
