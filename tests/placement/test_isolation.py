"""SQL that redirection cannot follow: the warehouse's views and macros, strings, and sequences."""

import pytest

from tests.harness import EPHEMERAL, VIEW
from tests.placement.conftest import add_models

DEV = ("run", "--target", "dev")
OBJECTS = """
    CREATE SEQUENCE raw.ticket;
    CREATE VIEW raw.shown AS FROM prod.orders;
    CREATE VIEW raw.named AS FROM query_table('prod.orders');
    CREATE VIEW raw.numbered AS SELECT nextval('raw.ticket') AS n;
    CREATE MACRO most() AS (SELECT max(amount) FROM prod.orders);
    CREATE MACRO rows_of(name) AS TABLE FROM query_table(name);
    CREATE MACRO in_prod(name) AS TABLE FROM rows_of('prod.' || name);
    CREATE MACRO usual(name := 'prod.orders') AS TABLE FROM query_table(name);
    CREATE MACRO draw() AS nextval('raw.ticket');
"""


@pytest.fixture
def prod(prod):
    prod.sql(OBJECTS)
    return prod


def test_reading_productions_copy_of_a_model_that_is_built_is_refused(prod):
    for sql in (
        "FROM raw.shown",
        "FROM raw.named",
        "SELECT most() AS n",
        "FROM query_table(['raw.orders', 'prod.orders'], true)",
        "FROM query('FROM prod.' || 'orders')",
        "FROM rows_of(prod.orders)",
        "FROM histogram(prod.orders, amount)",
        "FROM json_execute_serialized_sql(json_serialize_sql('FROM prod.orders'))",
        "FROM in_prod(name := 'orders')",
    ):
        prod.model("other", sql)
        assert "would read production's prod.orders" in prod.refused(*DEV), sql
    prod.model("other", "FROM usual()")
    assert "cannot tell what query_table() is given" in prod.refused(*DEV)


def test_the_same_goes_for_a_developers_own_schemas(prod):
    add_models(prod, "mine")
    prod.model("other", "FROM raw.shown", schema="mine")
    deferred = ("--exclude", "report", "--defer", "--defer-to", "prod")
    assert "would read production's prod.orders" in prod.refused("run", *deferred)


def test_a_source_or_a_model_that_is_not_built_is_read_as_it_is(prod):
    prod.model(
        "other", "SELECT s.amount, r.amount AS now FROM raw.shown s, rows_of('raw.orders') r"
    )
    prod.run("--target", "dev", "--model", "other")
    assert set(prod.rows("dev_main.other")) == {(10, 1), (20, 1)}


def test_a_deferred_view_is_read_as_production_has_it(prod):
    prod.model("between", "FROM orders", VIEW)
    prod.model("last", 'SELECT sum(amount) AS total FROM "between"')
    prod.run("--model", "between")
    prod.run("--model", "orders", "--model", "last", "--defer")
    assert prod.rows("dev_main.last") == [(30,)]


def test_advancing_productions_sequence_is_refused(prod):
    prod.model("inlined", "SELECT nextval('raw.ticket') AS n", EPHEMERAL)
    check = '[[tests]]\ntype = "expression"\nexpression = "draw() > 0"'
    for sql, sidecar in (
        ("FROM inlined", ""),
        ("FROM raw.numbered", ""),
        ("SELECT draw() AS n", ""),
        ("FROM query('SELECT nextval(''raw.ticket'')')", ""),
        ("SELECT 1 AS n", check),
    ):
        prod.model("other", sql, sidecar)
        assert "would advance production's sequence raw.ticket" in prod.refused(*DEV), sql
    assert "sequence" in prod.refused("run", "--shadow", "--model", "other", "--dry-run")


def test_a_seeds_hook_does_not_advance_it_either(prod):
    prod.write("seeds/codes.csv", "n\n1\n")
    hook = "UPDATE prod.codes SET n = nextval('raw.ticket')"
    prod.write("seeds/codes.toml", f'post_hook = ["{hook}"]\n[target]\nschema = "prod"')
    assert "would advance production's sequence" in prod.refused(*DEV)


def test_a_sequence_of_the_targets_own_is_used(prod):
    prod.sql("CREATE SCHEMA dev_prod; CREATE SEQUENCE dev_prod.ticket START 5")
    prod.model("other", "SELECT nextval('@var(tickets, raw.ticket)') AS n")
    prod.run("--target", "dev", "--var", "tickets=dev_prod.ticket")
    assert prod.rows("dev_main.other") == [(5,)]
