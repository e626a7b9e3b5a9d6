"""A copy follows a wider type even where the warehouse will not alter the column."""

import pytest

from tests.adapters.cloud.standin import Rejected
from tests.adapters.suite.sites import BRONZE

CHECKED = "checks = {enabled = true, column_match = true, cross_source_overlap.keys = ['id']}"


@pytest.mark.parametrize("site", ["databricks", "snowflake"], indirect=True)
@pytest.mark.parametrize("checks", ["", CHECKED], ids=["plain", "drafted"])
def test_the_copy_is_written_again_from_its_own_rows(site, checks):
    def refuse(sql):
        if "ALTER COLUMN" in sql:
            raise Rejected("changing the scale of a number is not supported")

    site.configure(BRONZE + checks)
    site.server.duck("ALTER TABLE raw.orders ALTER amount TYPE DECIMAL(6, 1)")
    site.sql("CREATE SCHEMA rest")
    site.sql("CREATE TABLE rest.orders AS SELECT id + 100 AS id, updated_at FROM raw.orders")
    site.run("--pipeline", "bronze")
    site.server.duck("""
        ALTER TABLE raw.orders ALTER amount TYPE DECIMAL(8, 3);
        DELETE FROM raw.orders WHERE id = 1;
        INSERT INTO raw.orders VALUES (3, 'c', 0.125, '2026-01-03')
    """)
    site.server.before = refuse

    answer = site.run("--pipeline", "bronze")

    assert [e["action"] for e in answer.json["drift"]["actions_taken"]] == ["alter_column_type"]
    assert site.rows("st_aw.orders", "id, amount") == [(1, 10), (2, 20), (3, 0.125)]
