"""A dbt model that the warehouse rejects is blamed on the line of its own file."""


def test_a_misspelt_column_has_its_line(shop):
    sql = "select\n    id,\n    amont\nfrom {{ source('raw', 'orders') }}"
    shop.model("m", sql, materialized="table")
    line = (shop.root / "models/m.sql").read_text().splitlines().index("    amont") + 1
    errors = shop.command("run").stderr
    assert f"error: models/m.sql:{line}: model m: " in errors
    assert f"\n  {line} | amont\n" in errors


SCHEMA = """models:
  - name: other
    columns:
      - name: m
        data_tests: [not_null]
  - name: m
    columns:
      - name: id
        data_tests:
          - not_null
      - name: gap
        data_tests:
          - unique
          - not_null
          - accepted_values:
              name: is_small
              arguments: {values: [1]}
"""
SOURCES = """sources:
  - name: raw
    tables:
      - name: orders
      - name: twice
        columns:
          - name: id
            data_tests:
              - unique
"""


def test_a_failed_test_has_the_line_that_declares_it(shop):
    shop.sql("CREATE TABLE raw.twice AS SELECT 1 AS id FROM range(2)")
    shop.model("m", "select 1 as id, unnest([null, 7]) as gap")
    shop.model("other", "select 1 as m")
    shop.write("models/schema.yml", SCHEMA)
    shop.write("models/sources.yml", SOURCES)
    shop.write("tests/none.sql", "-- No rows.\nselect * from {{ ref('other') }}")
    errors = shop.command("run").stderr
    for place, check, quoted in [
        ("models/schema.yml:14", "m: check not_null_m_gap", "- not_null"),
        ("models/schema.yml:16", "m: check is_small", "name: is_small"),
        ("models/sources.yml:9", "raw.twice: check source_unique_raw_twice_id", "- unique"),
        ("tests/none.sql:2", "other: check none", "select * from {{ ref('other') }}"),
    ]:
        assert f"error: {place}: model {check} failed" in errors
        assert f"  {place.split(':')[1]} | {quoted}\n" in errors


def test_a_project_with_a_mask_has_no_constant_quoted(shop):
    shop.configure('[mask]\npii = "hash"')
    shop.model("m", "select 'zelda' as customer, nope")
    assert "\n  2 | select *** as customer, nope\n" in shop.command("run").stderr
