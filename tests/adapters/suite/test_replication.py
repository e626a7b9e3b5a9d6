"""A replication pipeline discovers, copies and follows new columns on every warehouse."""

from tests.adapters.suite.sites import BRONZE


def test_new_rows_and_columns_reach_the_copy(site):
    site.configure(BRONZE)
    site.run("--pipeline", "bronze")
    site.add_order((3, "c", 30, "2026-01-03 00:00:00"))
    site.sql("ALTER TABLE raw.orders ADD COLUMN note INTEGER")
    site.sql("UPDATE raw.orders SET note = 7 WHERE id = 2")

    answer = site.run("--pipeline", "bronze")

    assert [action["action"] for action in answer.json["drift"]["actions_taken"]] == ["add_column"]
    assert site.rows("st_aw.orders", "id, note") == [(1, None), (2, 7), (3, None)]
