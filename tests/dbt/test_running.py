"""`rocky run` in a dbt project does what `dbt build` does, less what is unchanged."""

import json

from tests.harness import THIRD_ORDER

TESTS = """
models:
  - name: totals
    columns:
      - name: customer
        data_tests: [unique]
"""


def chain(shop):
    shop.model(
        "staged",
        "select * from {{ source('raw', 'orders') }}",
        materialized="view",
    )
    shop.model(
        "totals", "select customer, sum(amount) as total from {{ ref('staged') }} group by 1"
    )
    shop.model("names", "select customer from {{ ref('totals') }}")
    shop.write("models/tests.yml", TESTS)


def test_the_real_command_builds_then_skips_and_keeps_dbts_log_off_standard_output(apart):
    chain(apart)
    first = apart.gated()
    assert first.built == {"staged", "totals", "names"}
    assert "OK created sql table model main.totals" in first.stderr
    assert apart.rows("totals") == [("a", 10), ("b", 20)]

    second = apart.gated()
    assert second.skipped == {"staged", "totals", "names"}
    results = json.loads((apart.root / "target/run_results.json").read_text())["results"]
    assert sorted(result["status"] for result in results) == ["pass", *["success"] * 3]
    assert not (apart.root / "rocky.toml").exists()


def test_only_readers_of_changed_columns_run(shop):
    chain(shop)
    shop.gated()
    shop.sql("UPDATE raw.orders SET id = 7 WHERE id = 1")
    assert shop.gated().built == {"staged"}
    shop.sql(THIRD_ORDER)
    assert shop.gated().built == {"staged", "totals"}
    assert shop.rows("totals") == [("a", 40), ("b", 20)]
