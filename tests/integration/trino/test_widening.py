"""Iceberg changes no decimal's scale in place."""

from tests.adapters.cloud.test_widening import BRONZE


def test_a_copy_follows_a_larger_scale_and_keeps_its_rows(site):
    def load(kind, day):
        site.sql(
            f"CREATE OR REPLACE TABLE raw.orders AS SELECT CAST({day}.125 AS {kind}) AS amount, "
            f"TIMESTAMP '2026-01-0{day} 00:00:00.000000' AS updated_at"
        )
        site.run("--pipeline", "bronze")

    site.configure(BRONZE)
    load("decimal(4, 0)", 1)
    load("decimal(7, 3)", 2)
    assert site.rows("st_aw.orders", "amount") == [(1,), (2.125,)]
