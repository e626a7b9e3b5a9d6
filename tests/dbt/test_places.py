"""A dbt model that the warehouse rejects is blamed on the line of its own file."""


def test_a_misspelt_column_has_its_line(shop):
    sql = "select\n    id,\n    amont\nfrom {{ source('raw', 'orders') }}"
    shop.model("m", sql, materialized="table")
    line = (shop.root / "models/m.sql").read_text().splitlines().index("    amont") + 1
    errors = shop.command("run").stderr
    assert f"error: models/m.sql:{line}: model m: " in errors
    assert f"\n  {line} | amont\n" in errors
