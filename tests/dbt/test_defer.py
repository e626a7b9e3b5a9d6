"""`--defer` in a dbt project reads production's tables by our record of them, with no manifest."""

import shutil

PROFILE = """
shop:
  target: {default}
  outputs:
    prod: {{type: duckdb, path: shop.duckdb}}
    dev: {{type: duckdb, {dev}}}
"""
TOTALS = "select customer, sum(amount) * {} as total from {{{{ ref('staged') }}}} group by 1"


def chain(shop, default, dev):
    shop.write("profiles.yml", PROFILE.format(default=default, dev=dev))
    shop.model("staged", "select * from {{ source('raw', 'orders') }}", materialized="view")
    shop.model("totals", TOTALS.format(1))
    shop.model("best", "select max(total) as most from {{ ref('totals') }}")


def test_dev_and_production_in_one_file_whose_default_target_is_production(shop):
    chain(shop, "prod", "path: shop.duckdb, schema: dev")
    shop.gated()
    shop.model("totals", TOTALS.format(2))
    flags = ["--defer", "-s", "state:modified+"]
    assert "never writes production" in shop.refused("run", *flags, "--target", "prod")

    answer = shop.gated(*flags)
    assert (answer.json["target"], answer.built) == ("dev", {"totals", "best"})
    assert [(read["upstream"], read["table"]) for read in answer.json["deferred"]] == [
        ("staged", "shop.main.staged")
    ]
    assert (shop.rows("dev.best"), shop.rows("main.best")) == ([(40,)], [(20,)])
    assert "dev.staged" not in shop.tables()
    assert shop.gated(*flags, "--target", "dev").built == set()

    # Production's table is read even though the target has one too.
    assert shop.gated("--target", "dev", "--defer", "--model", "best").built == {"best"}
    assert shop.rows("dev.best") == [(20,)]
    shop.sql("CREATE SCHEMA other; CREATE TABLE other.totals AS SELECT 7 AS total")
    shop.gated("--target", "dev", "--defer", "--defer-to", "other", "-s", "best")
    assert shop.rows("dev.best") == [(7,)]


def test_dev_and_production_in_two_files(shop, tmp_path):
    chain(shop, "dev", "path: mine.duckdb")
    assert "cannot defer" in shop.refused("run", "--defer", "-s", "totals")
    shop.run("--target", "prod")
    elsewhere = shop.state.rename(tmp_path / "production.db")
    shop.model("totals", TOTALS.format(2))
    before = shop.database.read_bytes()

    flags = ["--defer", "--defer-to-state", elsewhere, "-s", "state:modified"]
    assert shop.run(*flags, "--dry-run").decisions == {"totals": "build"}
    assert shop.run(*flags).built == {"totals"}
    assert shop.database.read_bytes() == before
    production, shop.database = shop.database, shop.root / "mine.duckdb"
    assert shop.rows("totals") == [("a", 20), ("b", 40)]
    assert shop.tables() == {"main.totals"}

    # Under a name that the target's own file has, production's view would show that file's rows.
    (shop.root / "own").mkdir()
    shutil.copy(production, shop.root / "own")
    shop.database = shop.root / "own/shop.duckdb"
    shop.sql("DELETE FROM raw.orders; DELETE FROM totals")
    chain(shop, "dev", "path: own/shop.duckdb")
    flags = ["--defer", "--defer-to-state", elsewhere, "-s"]
    assert "would show this target's tables" in shop.refused("run", *flags, "totals")
    shop.run(*flags, "best")
    assert shop.rows("best") == [(20,)]
