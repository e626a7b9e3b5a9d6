"""What a name means on a server, and how a column's type is read there."""

import pytest

from rocky_engine.adapters.adapter import dialect_named
from rocky_engine.adapters.databricks.dialect import spelt_type
from tests.adapters.cloud.test_faults import only, open_session
from tests.harness import INCREMENTAL, VIEW


def test_a_bare_source_is_the_one_in_the_default_schema(site):
    site.sql(f'CREATE SCHEMA "{site.schema}"')
    site.sql(f'CREATE TABLE "{site.schema}".orders AS SELECT * FROM raw.orders')
    check = '[[tests]]\ntype = "expression"\nexpression = "id IN (SELECT id FROM orders)"\n'
    site.model("m", "SELECT orders.id, updated_at FROM orders", INCREMENTAL + check)
    site.run()
    site.model("m", "SELECT -id AS was, id, updated_at FROM orders WHERE id = 1", INCREMENTAL)
    site.run()  # which first runs the old logic
    assert site.rows(f"{site.schema}.m", "was") == [(-1,)]
    assert not site.sent("FROM orders")


@only("snowflake")
def test_dual_is_in_no_schema(site):
    site.server.duck("CREATE TABLE main.dual AS SELECT 1")
    site.model("m", "SELECT 1 AS id FROM dual")
    site.model("v", "SELECT 1 AS id FROM dual", VIEW)
    assert site.run().built == {"m", "v"}


@pytest.mark.parametrize(
    ("body", "tables"),
    [
        ("SELECT * FROM orders UNION ALL SELECT * FROM old", ["orders", "old"]),
        ("(SELECT * FROM orders) UNION ALL FROM_OLD UNION ALL FROM_OLD", ["orders", "old", "old"]),
        ("FROM_OLD UNION SELECT * FROM orders", ["old", "orders"]),
        ("FROM_OLD UNION ALL SELECT * FROM orders WHERE id < 9", ["old"]),
        ("FROM_OLD UNION ALL SELECT * FROM orders UNION ALL SELECT * FROM orders", ["old"]),
    ],
)
def test_a_snowflake_cte_recurs_only_after_union_all(body, tables):
    body = body.replace("FROM_OLD", "SELECT * FROM old")
    query = dialect_named("snowflake").analyze(f"WITH orders AS ({body}) SELECT * FROM orders")
    assert [table.parts[-1] for table in query.tables] == tables


@only("snowflake")
def test_snowflake_does_not_abort_a_statement_that_was_submitted(site):
    assert open_session(site)["session_parameters"]["ABORT_DETACHED_QUERY"] is False


@only("databricks")
def test_a_change_deep_in_a_wide_struct_is_seen(site):
    def load(last):
        fields = ", ".join(f"'f{n}': 1" for n in range(30))
        site.sql(f"CREATE OR REPLACE TABLE raw.wide AS SELECT 1 AS id, {{{fields}, 'z': {last}}} s")

    site.model("m", "SELECT * FROM raw.wide", '[strategy]\ntype = "merge"\nunique_key = "id"')
    load("1")
    site.run()
    load("'text'")
    assert "f29:int,z:string> in the query" in site.command("run").stderr


@pytest.mark.parametrize(
    ("tree", "spelt"),
    [
        ({"name": "timestamp_ltz"}, "timestamp"),
        ({"name": "varchar", "length": 5}, "varchar(5)"),
        ({"name": "string", "collation": "UTF8_BINARY"}, "string"),
        ({"name": "string", "collation": "UTF8_LCASE"}, "string collate UTF8_LCASE"),
        ({"name": "interval", "start_unit": "day", "end_unit": "hour"}, "interval day to hour"),
        (
            {
                "name": "map",
                "key_type": {"name": "decimal", "precision": 9, "scale": 2},
                "value_type": {
                    "name": "struct",
                    "fields": [{"name": "a b", "type": {"name": "int"}}],
                },
            },
            "map<decimal(9,2),struct<`a b`:int>>",
        ),
    ],
)
def test_a_databricks_type_is_spelt_as_a_cast_takes_it(tree, spelt):
    assert spelt_type(tree) == spelt
