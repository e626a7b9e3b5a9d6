"""Tests, contracts, freshness and quality alerts as asset checks."""

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyTranslator, rocky_definitions
from tests.dagster_integration.assets.support import (
    decisions,
    definitions,
    key,
    materialize,
    only_checks,
)
from tests.harness import THIRD_ORDER

ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN
TESTS = """
[[tests]]
type = "unique"
column = "id"

[[tests]]
type = "in_range"
column = "amount"
max = 25
severity = "warning"
"""
DUPLICATE = "INSERT INTO raw.orders VALUES (1, 'a', 1, '2026-01-05')"


@pytest.fixture
def shop(shop):
    shop.model("orders", "SELECT * FROM raw.orders", TESTS)
    return shop


def checks(result):
    return {
        evaluation.check_name: evaluation for evaluation in result.get_asset_check_evaluations()
    }


def passed(result):
    return {name: evaluation.passed for name, evaluation in checks(result).items()}


def test_every_check_has_a_result_on_a_build_and_on_a_skip(shop, instance):
    shop.write("models/orders.contract.toml", '[[columns]]\nname = "id"\ntype = "Int32"')
    defs = definitions(shop)
    names = ("unique_id", "in_range_amount", "contract", "quality")
    for decision in ("build", "skip"):
        result = materialize(defs, instance)
        assert decisions(result)["orders"] == decision
        assert passed(result) == dict.fromkeys(names, True)
        assert checks(result)["unique_id"].target_materialization_data


def test_a_warning_shows_its_rows_and_holds_nothing_back(shop, instance):
    shop.sql(THIRD_ORDER)
    failed = checks(materialize(definitions(shop), instance))["in_range_amount"]
    assert (failed.passed, failed.severity, failed.metadata["failing_rows"].value) == (
        False,
        WARN,
        1,
    )
    assert failed.metadata["sample"].records[0].data["amount"] == "30"
    assert shop.rows("report") == [(60,)]


def test_an_error_holds_back_models_and_python_assets(shop, instance):
    @dg.asset(deps=[key("orders")])
    def export():
        raise AssertionError("it must not start")

    shop.sql(DUPLICATE)
    result = materialize(definitions(shop, assets=[export]), instance, raise_on_error=False)
    failed = checks(result)["unique_id"]
    assert (failed.passed, failed.severity, failed.blocking) == (False, ERROR, True)
    assert "export" not in {event.step_key for event in result.all_events if event.is_step_start}
    assert "main.report" not in shop.tables()


def test_a_build_that_fails_a_check_is_no_materialization(shop, instance):
    defs = definitions(shop)
    materialize(defs, instance)
    before = instance.get_latest_materialization_event(key("orders"))
    shop.sql(DUPLICATE)
    result = materialize(defs, instance, raise_on_error=False)
    assert not result.success and not result.get_asset_materialization_events()
    assert instance.get_latest_materialization_event(key("orders")) == before
    assert passed(result) == {"unique_id": False, "in_range_amount": True}
    assert checks(result)["unique_id"].metadata["sample"].records[0].data["id"] == "1"
    assert "`show_offending_rows: true`" in str(result.get_step_failure_events())
    assert shop.rows("orders", "id") == [(1,), (2,)]


def test_running_only_checks_builds_and_records_nothing(shop, instance):
    shop.run()
    shop.sql(DUPLICATE + "; UPDATE orders SET amount = 99")
    before = shop.database.read_bytes(), shop.state.read_bytes()
    result = only_checks(definitions(shop), instance, key("orders"))
    assert passed(result) == {"unique_id": True, "in_range_amount": False, "quality": True}
    assert not result.get_asset_materialization_events()
    assert (shop.database.read_bytes(), shop.state.read_bytes()) == before


def test_a_check_of_a_table_that_was_never_built_fails_and_says_so(shop, instance):
    result = only_checks(definitions(shop), instance, key("orders"))
    assert not result.success
    assert "does not exist" in checks(result)["unique_id"].description
    assert "No build has measured" in checks(result)["quality"].description


def test_a_check_that_waits_for_a_child_is_reported(shop, instance):
    test = '[[tests]]\ntype="relationships"\ncolumn="amount"\nto_table="report"\nto_column="total"'
    shop.model("orders", "SELECT * FROM raw.orders", test)
    result = materialize(definitions(shop), instance, raise_on_error=False)
    assert checks(result)["relationships_amount"].metadata["failing_rows"].value == 2


def test_a_dead_source_shows_on_a_skip_and_blocks_nothing(shop, instance):
    limits = '[freshness]\ntime_column = "updated_at"\nwarn_after = "{}"\nerror_after = "{}"'
    shop.sql("UPDATE raw.orders SET updated_at = timezone('UTC', now()) - INTERVAL 3 HOUR")
    seen = []
    for warn, error in (("4h", "5h"), ("2h", "5h"), ("1h", "2h")):
        shop.model("orders", "SELECT * FROM raw.orders", limits.format(warn, error))
        result = materialize(definitions(shop), instance)
        check = checks(result)["freshness"]
        assert check.metadata["lag_seconds"].value == pytest.approx(3 * 3600, abs=600)
        seen.append((decisions(result)["report"], check.passed, check.severity))
    assert seen == [("build", True, WARN), ("skip", False, WARN), ("skip", False, ERROR)]
    assert "the limit is 2h" in check.description
    assert "check freshness failed" in shop.run().stderr


def test_only_a_models_own_time_column_must_exist(shop, instance):
    limits = '[freshness]\ntime_column = "loaded_at"\nwarn_after = "1h"'
    shop.configure(limits)
    assert "freshness" not in checks(materialize(definitions(shop), instance))
    shop.model("orders", "SELECT * FROM raw.orders", limits)
    check = checks(materialize(definitions(shop), instance))["freshness"]
    assert not check.passed
    assert "has no column loaded_at" in check.description


def test_a_quality_alert_stands_until_a_build_clears_it(shop, instance):
    shop.model("report", "SELECT nullif(id, id) AS id FROM orders")
    defs = rocky_definitions(
        RockyProject(shop.root), translator=RockyTranslator(quality_checks=True)
    )
    for decision in ("build", "skip"):
        result = materialize(defs, instance)
        [alert] = (e for e in result.get_asset_check_evaluations() if e.asset_key == key("report"))
        assert (decisions(result)["report"], alert.passed, alert.severity) == (
            decision,
            False,
            ERROR,
        )
        assert alert.description == "id: 100.0% of the values are NULL"
    shop.model("report", "SELECT id FROM orders")
    assert all(
        evaluation.passed
        for evaluation in materialize(defs, instance).get_asset_check_evaluations()
    )


def test_a_test_may_have_the_name_of_a_built_in_check(shop, instance):
    test = '[[tests]]\ntype = "expression"\nexpression = "id > 0"\nname = "{}"\n'
    names = ("quality", "freshness")
    shop.model("orders", "SELECT * FROM raw.orders", "".join(map(test.format, names)))
    assert set(checks(materialize(definitions(shop), instance))) == {
        *("quality", "quality_", "freshness_2")
    }
