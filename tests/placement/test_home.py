"""Deferring to each upstream's configured table, or to one schema."""

import pytest

from tests.harness import EPHEMERAL, VIEW

DEV = ("--target", "dev")


@pytest.mark.parametrize(
    "selection", [("--model", "report"), ("--select", "report"), ("--exclude", "orders")]
)
def test_an_unselected_upstream_is_read_from_its_home(prod, selection):
    answer = prod.run(*DEV, *selection, "--defer")
    assert prod.rows("dev_prod.report") == [(30,)]
    assert "dev_prod.orders" not in prod.tables()
    assert answer.json["deferred"] == [
        {"model": "report", "upstream": "orders", "table": "shop.prod.orders"}
    ]


def test_the_table_output_says_what_each_reference_read(prod):
    text = prod.run(*DEV, "--model", "report", "--defer", "-o", "table").stdout
    assert "report: orders is deferred to shop.prod.orders" in text


def test_unbuilt_means_unselected_even_when_a_local_table_exists(prod):
    prod.run(*DEV)
    prod.run(*DEV, "--model", "report", "--defer")
    assert prod.rows("dev_prod.report") == [(30,)]
    prod.run(*DEV, "--model", "report")
    assert prod.rows("dev_prod.report") == [(2,)]


def test_a_selected_upstream_is_not_deferred(prod):
    prod.model("both", "SELECT total, max(amount) AS most FROM report, orders GROUP BY total")
    prod.run(*DEV, "--model", "orders", "--model", "both", "--defer")
    assert prod.rows("dev_main.both") == [(30, 1)]


def test_defer_is_inert_on_a_full_run(prod):
    answer = prod.run("--defer", "--defer-to-state", "absent.db")
    assert "deferred" not in answer.json and "--defer has no effect" in answer.stderr
    assert prod.rows("prod.report") == [(2,)]


def test_without_defer_a_missing_upstream_is_refused(prod):
    message = prod.refused("run", *DEV, "--model", "report")
    assert "models/report.sql:1: model report: its upstream orders is not selected" in message
    assert "--defer" in message


def test_defer_to_keeps_the_catalog_and_the_table_name(prod):
    prod.write("models/orders.toml", '[target]\nschema = "prod"\ntable = "orders_v2"')
    prod.model("report", "SELECT sum(orders.amount) AS total FROM orders")
    prod.sql('CREATE SCHEMA "select"; CREATE TABLE "select".orders_v2 AS SELECT 7 AS amount')
    answer = prod.run("--model", "report", "--defer", "--defer-to", "select")
    assert prod.rows("prod.report") == [(7,)]
    assert answer.json["deferred"][0]["table"] == "shop.select.orders_v2"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(amount) AS total FROM prod.orders",
        "SELECT sum(prod.orders.amount) AS total FROM PROD . /* here */ Orders",
        'SELECT sum(shop.prod.orders.amount) AS total FROM "shop"."prod"."orders"',
        "SELECT * EXCLUDE (id) FROM orders",
        "SELECT amount AS total, FROM orders",
        "SELECT {'orders': amount}.orders AS total FROM orders",
        "SELECT struct_pack(n := amount).n AS total FROM o: orders",
        "SELECT amount AS total FROM orders WHERE 'é FROM orders' = 'é FROM ' || 'orders'",
        "WITH orders AS (SELECT amount FROM orders) SELECT amount FROM orders",
        "SELECT (SELECT amount FROM orders) AS total; -- from orders",
        'SELECT "1" AS total FROM (PIVOT orders ON id USING sum(amount))',
        "SELECT amount FROM (TABLE orders)",
        "SELECT amount FROM through_ephemeral",
    ],
)
def test_every_way_of_naming_the_upstream_is_deferred(prod, sql):
    prod.sql("CREATE SCHEMA other; CREATE TABLE other.orders AS SELECT 1 AS id, 7 AS amount")
    prod.model("through_ephemeral", "SELECT amount FROM orders", EPHEMERAL)
    prod.model("report", sql)
    prod.run("--model", "report", "--defer", "--defer-to", "other")
    assert prod.rows("prod.report") == [(7,)]


def test_a_cte_or_a_source_named_like_a_model_is_left_alone(prod):
    prod.model("report", "WITH orders AS (FROM raw.orders) SELECT sum(amount) AS total FROM orders")
    answer = prod.run("--model", "report", "--defer", "--defer-to", "raw")
    assert "deferred" not in answer.json
    assert prod.rows("prod.report") == [(2,)]


def test_a_view_built_with_defer_goes_on_reading_production(prod):
    prod.model("latest", "SELECT amount FROM orders", VIEW)
    prod.run(*DEV, "--model", "latest", "--defer")
    assert prod.rows("dev_main.latest") == [(10,), (20,)]


def test_a_deferred_table_that_is_missing_is_refused(prod):
    message = prod.refused("run", "--model", "report", "--defer", "--defer-to", "nowhere")
    assert "orders is deferred to shop.nowhere.orders, which does not exist" in message


@pytest.mark.parametrize("schema", ['prod"."orders"; DROP TABLE raw.orders; --', "a.b", ""])
def test_a_schema_that_is_not_a_name_is_refused(prod, schema):
    assert "not a valid name" in prod.refused(
        "run", "--model", "report", "--defer", "--defer-to", schema
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--defer", "--dag"], "--dag and --defer cannot be combined"),
        (["--defer", "--defer-to", "a", "--defer-to-state", "b"], "cannot be combined"),
        (["--defer-to", "a"], "--defer-to requires --defer"),
        (["--defer-to-state", "a"], "--defer-to-state requires --defer"),
        (["--defer", "--defer-run-id", "a"], "requires --defer-to-state"),
    ],
)
def test_flags_that_conflict_are_bad_usage(prod, flags, message):
    assert message in prod.refused("run", "--model", "report", *flags, code=2)


@pytest.mark.parametrize("evidence", ["watermark", "content"])
def test_a_deferred_build_is_a_baseline_only_for_what_it_read(prod, evidence):
    gate = (*DEV, "--model", "report", "--skip-unchanged", "--skip-evidence", evidence)
    prod.run(*DEV)
    prod.run(*gate, "--defer")
    assert prod.run(*gate, "--defer").skipped == {"report"}
    assert "did not read it at dev_prod.orders" in prod.run(*gate).reason("report")
    assert prod.rows("dev_prod.report") == [(2,)]


def test_two_upstreams_cannot_be_deferred_to_one_table(prod):
    prod.model("staged", "SELECT 1 AS n", '[target]\nschema = "staging"\ntable = "orders"')
    prod.model("report", "SELECT amount, n FROM orders, staged")
    message = prod.refused("run", *DEV, "--model", "report", "--defer", "--defer-to", "prod")
    assert "would both be read from shop.prod.orders" in message


def test_a_misspelt_schema_is_refused_although_nothing_is_deferred(prod, laptop):
    flags = ("run", "--model", "orders", "--defer", "--defer-to")
    assert "did you mean 'prod'?" in prod.refused(*flags, "prdo")
    prod.sql("CREATE SCHEMA live")
    assert "does not exist" in laptop.refused(*flags, "live")
    assert laptop.command(*flags, "live", "--defer-database", prod.database).code == 0
