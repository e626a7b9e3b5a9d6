"""The guide for dbt projects is followed from top to bottom."""

from tests.manual.examples import all_blocks
from tests.manual.shell import Shell

PROFILE = """
shop:
  target: prod
  outputs:
    prod: {type: duckdb, path: shop.duckdb}
    dev: {type: duckdb, path: shop.duckdb, schema: dev}
"""


def test_the_guide_can_be_followed(shop, monkeypatch):
    monkeypatch.chdir(shop.root)
    shop.write("profiles.yml", PROFILE)
    shop.model("stg_orders", "select * from {{ source('raw', 'orders') }}", materialized="view")
    shop.model("orders", "select id from {{ ref('stg_orders') }}")
    shop.model("counted", "select count(*) as orders from {{ ref('orders') }}")
    shell = Shell()
    for language, block in all_blocks("dbt"):
        if language == "sh":
            for line in block.splitlines():
                shell(line)
        elif language == "sql":
            (shop.root / "models/orders.sql").unlink()
            shop.write("rocky_models/orders.sql", block)
        else:
            shop.write({"yaml": "models/orders.yml", "toml": "rocky.toml"}[language], block)
            (shop.root / "rocky_models").mkdir(exist_ok=True)

    assert shop.rows("dev.orders") == [(1,), (2,)]
    assert shop.rows("orders") == [(1, "a", 10), (2, "b", 20)]
    assert shop.run().skipped == {"stg_orders", "orders", "counted"}


def test_a_variable_that_is_false_is_false_in_jinja(shop):
    shop.model("flags", "select {{ 1 if var('a') else 0 }} as a, '{{ var('b') }}' as b")
    shop.run("--var", "a=false", "--var", "b=1.10")
    assert shop.rows("flags") == [(0, "1.10")]
