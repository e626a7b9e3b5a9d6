"""What a failed run shows: where to look, the rows, and options that the launchpad has."""

import dagster as dg
import pytest

from tests.dagster_integration.assets.support import definitions, key, materialize
from tests.harness import EPHEMERAL, INCREMENTAL


def failure(defs, instance, *keys, **config):
    result = materialize(defs, instance, *keys, config=config or None, raise_on_error=False)
    [event] = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description, result


def test_a_failed_step_has_the_file_and_line_of_an_ephemeral_model(shop, instance):
    shop.model("orders", "SELECT id,\n    amont AS amount\nFROM raw.orders", EPHEMERAL)
    text, _ = failure(definitions(shop), instance)
    assert text.startswith("models/orders.sql:2: model orders: Binder Error")
    assert "\n  2 | amont AS amount" in text


def test_a_broken_file_fails_the_code_location_with_its_line(shop):
    shop.model("orders", "SELECT id,\n    1 AS a b\nFROM raw.orders")
    with pytest.raises(
        dg.DagsterInvalidDefinitionError, match=r"(?s)orders.sql:2: .*2 \| 1 AS a b"
    ):
        definitions(shop)


def test_a_failed_check_has_both_files_and_its_rows_by_column(shop, instance):
    shop.sql("INSERT INTO raw.orders SELECT n, 'secret', -n, NULL FROM range(3, 10) AS t(n)")
    check = '[[tests]]\ntype = "in_range"\ncolumn = "amount"\nmin = 0\n'
    shop.model("orders", "\nFROM raw.orders", check + '[classification]\ncustomer = "pii"')
    text, result = failure(definitions(shop), instance)
    assert "models/orders.toml:2: model orders: check in_range_amount failed" in text
    assert "`show_offending_rows: true` in the launchpad" in text
    assert "rocky run" not in text

    _, result = failure(definitions(shop), instance, show_offending_rows=True)
    [failed] = [c for c in result.get_asset_check_evaluations() if c.check_name.startswith("in_")]
    assert failed.metadata["check"].value == "models/orders.toml:2"
    assert failed.metadata["model"].value == "models/orders.sql:2"
    assert [record.data for record in failed.metadata["sample"].records] == [
        {"id": str(n), "customer": "***", "amount": str(-n), "updated_at": None}
        for n in range(3, 10)
    ]


def foreign_table(shop):
    shop.sql("CREATE TABLE main.orders AS SELECT 1 AS id")
    return {"adopt": True}, "`adopt: true` in the launchpad", "--adopt"


def purged_source(shop):
    shop.model("orders", "FROM raw.orders", INCREMENTAL)
    shop.run("--model", "orders")
    shop.sql("DELETE FROM raw.orders WHERE id = 1")
    shop.model("orders", "FROM raw.orders WHERE amount > 0", INCREMENTAL)
    return {"full_refresh": True}, "`full_refresh: true` in the launchpad", "--full-refresh"


def changed_column(shop):
    shop.model("orders", "FROM raw.orders", INCREMENTAL)
    shop.run("--model", "orders")
    shop.sql("ALTER TABLE raw.orders DROP COLUMN customer")
    return {"full_refresh": True}, "`full_refresh: true` in the launchpad", "--full-refresh"


def open_variable(shop):
    shop.model("orders", "SELECT @var(n) AS amount")
    return {"vars": {"n": "1"}}, "`vars: {n: VALUE}` in the launchpad", "--var n=VALUE"


@pytest.mark.parametrize("problem", [foreign_table, purged_source, changed_column, open_variable])
def test_a_hint_names_the_option_that_mends_the_run(shop, instance, problem):
    config, option, flag = problem(shop)
    assert flag in shop.command("run").stderr
    text, _ = failure(definitions(shop), instance)
    assert option in text
    assert " --" not in text
    assert materialize(definitions(shop), instance, key("orders"), config=config).success
