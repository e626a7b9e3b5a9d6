"""When the watermark policy takes a raw source to be unchanged."""

import pytest

from tests.harness import EPHEMERAL, INCREMENTAL, THIRD_ORDER, VIEW

MICROBATCH = INCREMENTAL.replace("incremental", "microbatch")


def add_order(project, order_id, at):
    project.sql(f"INSERT INTO raw.orders VALUES ({order_id}, 'c', 1, '{at}')")


@pytest.mark.parametrize("strategy", [INCREMENTAL, MICROBATCH])
def test_an_appending_model_skips_until_the_maximum_moves(gated, strategy):
    gated.model("orders", "SELECT id, updated_at FROM raw.orders", strategy)
    gated.model("total", "SELECT count(*) AS n FROM orders")
    assert gated.run().reason("orders") == "no earlier successful build is recorded"
    assert gated.run().skipped == {"orders", "total"}
    gated.sql(THIRD_ORDER)
    answer = gated.run()
    assert answer.reason("orders") == (
        "source raw.orders: MAX(updated_at) moved from 2026-01-02 00:00:00 to 2026-01-03 00:00:00"
    )
    assert answer.reason("total") == "upstream orders: it was rebuilt"
    assert (gated.rows("orders", "id"), gated.rows("total")) == ([(1,), (2,), (3,)], [(3,)])


@pytest.mark.parametrize("sidecar", ["", VIEW])
def test_other_strategies_cannot_skip_over_a_source_by_default(gated, sidecar):
    gated.model("orders", "SELECT amount FROM raw.orders", sidecar)
    gated.run()
    gated.sql("UPDATE raw.orders SET amount = 0")
    assert "skip_rowcount_fallback is off" in gated.run().reason("orders")
    assert gated.rows("orders") == [(0,), (0,)]


def test_the_row_count_fallback_sees_a_new_row_and_misses_a_same_size_change(counting):
    counting.model("orders", "SELECT id FROM raw.orders")
    counting.run()
    counting.sql(f"DELETE FROM raw.orders WHERE id = 1; {THIRD_ORDER}")
    assert counting.run().skipped == {"orders"}
    assert counting.rows("orders") == [(1,), (2,)]
    add_order(counting, 4, "2026-01-04")
    assert counting.run().reason("orders") == "source raw.orders: COUNT(*) moved from 2 to 3"
    assert counting.rows("orders") == [(2,), (3,), (4,)]


def test_every_source_must_be_proved(gated):
    gated.sql("CREATE TABLE raw.people AS SELECT 'a' AS customer")
    sql = "SELECT id, updated_at FROM raw.orders JOIN raw.people USING (customer)"
    gated.model("orders", sql, INCREMENTAL)
    gated.run()
    gated.sql("UPDATE raw.people SET customer = 'b'")
    assert "source raw.people: it has no MAX(updated_at)" in gated.run().reason("orders")
    assert gated.rows("orders", "id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("kind", "later"),
    [
        ("TIMESTAMP", "2026-01-02 00:00:00.000001"),
        ("TIMESTAMP_NS", "2026-01-02 00:00:00.000000001"),
        ("TIMESTAMPTZ", "2026-01-02 00:00:00.000001"),
        ("DATE", "2026-01-03"),
    ],
)
def test_the_smallest_movement_counts(gated, kind, later):
    gated.sql(f"ALTER TABLE raw.orders ALTER updated_at TYPE {kind}")
    gated.model("orders", "SELECT id, updated_at FROM raw.orders", INCREMENTAL)
    gated.run()
    gated.sql(f"UPDATE raw.orders SET id = 9, updated_at = '{later}' WHERE id = 2")
    gated.run()
    assert gated.rows("orders", "id") == [(1,), (2,), (9,)]


@pytest.fixture
def late_rows(shop):
    """A model whose lookback takes in rows that do not raise the maximum."""
    shop.model(
        "orders", "SELECT id, updated_at FROM raw.orders", INCREMENTAL + 'lookback = "9 days"'
    )
    return shop


def test_an_equal_maximum_with_another_row_count_is_a_change(late_rows):
    gate = ("--skip-unchanged", "--skip-evidence", "watermark")
    late_rows.run(*gate)
    add_order(late_rows, 3, "2026-01-01 12:00")
    assert "COUNT(*) moved from 2 to 3" in late_rows.run(*gate).reason("orders")
    assert late_rows.rows("orders", "id") == [(1,), (2,), (3,)]


def test_a_maximum_that_went_back_is_a_change_under_any_tolerance(late_rows):
    late_rows.configure("[run]\nskip_unchanged = true\nlag_tolerance_seconds = 9999999")
    late_rows.run()
    late_rows.sql("DELETE FROM raw.orders WHERE id = 2")
    assert "moved from 2026-01-02 00:00:00 to 2026-01-01" in late_rows.run().reason("orders")
    assert late_rows.rows("orders", "id") == [(1,)]


def test_tolerated_lag_does_not_pile_up(shop):
    shop.configure("[run]\nskip_unchanged = true\nlag_tolerance_seconds = 60")
    shop.model("orders", "SELECT id, updated_at FROM raw.orders", INCREMENTAL)
    shop.run()
    for order_id, second in ((3, 30), (4, 59)):
        add_order(shop, order_id, f"2026-01-02 00:00:{second}")
        assert "less than lag_tolerance_seconds" in shop.run().reason("orders")
        assert shop.rows("orders", "id") == [(1,), (2,)]
    add_order(shop, 5, "2026-01-02 00:01:00")
    shop.run()
    assert shop.rows("orders", "id") == [(1,), (2,), (3,), (4,), (5,)]


def test_a_source_is_probed_through_a_view(gated):
    gated.model("staged", "SELECT id, updated_at FROM raw.orders", VIEW)
    gated.model("orders", "SELECT * FROM staged", INCREMENTAL)
    gated.run()
    assert gated.run().skipped == {"orders"}
    gated.sql(THIRD_ORDER)
    assert "source raw.orders: MAX" in gated.run("--model", "orders").reason("orders")
    assert gated.rows("orders", "id") == [(1,), (2,), (3,)]


def test_a_rebuilt_parent_rebuilds_its_child_even_if_it_came_out_the_same(counting):
    counting.model("parent", "SELECT id FROM raw.orders")
    counting.model("child", "SELECT id FROM parent")
    counting.run()
    counting.model("parent", "SELECT id + 0 AS id FROM raw.orders")
    assert counting.run().built == {"parent", "child"}
    assert counting.rows("child") == [(1,), (2,)]


def test_files_are_never_skipped(counting):
    counting.write("rates.csv", "rate\n1\n")
    counting.model("rates", "SELECT * FROM read_csv('rates.csv')")
    counting.run()
    counting.write("rates.csv", "rate\n2\n")
    counting.run()
    assert counting.rows("rates") == [(2,)]


KEYED = INCREMENTAL + 'unique_key = "id"\n'
SYNCED = "ALTER TABLE raw.orders ADD synced_at TIMESTAMP DEFAULT '2026-01-01'"


@pytest.mark.parametrize(
    ("sql", "through"),
    [
        ("SELECT id, amount, synced_at AS updated_at FROM raw.orders", None),
        ("SELECT id, amount, synced_at AS updated_at FROM raw.orders", VIEW),
        ("SELECT id, amount, synced_at AS updated_at FROM raw.orders", EPHEMERAL),
        ("SELECT id, amount, greatest(updated_at, synced_at) AS updated_at FROM raw.orders", VIEW),
    ],
)
def test_the_column_behind_the_timestamp_is_probed_too(gated, sql, through):
    gated.sql(SYNCED)
    if through:
        gated.model("between_them", sql, through)
    gated.model("m", "FROM between_them" if through else sql, KEYED)
    gated.run()
    assert "m" in gated.run().skipped
    gated.sql("UPDATE raw.orders SET amount = 0, synced_at = '2026-02-01' WHERE id = 1")
    gated.run()
    assert gated.rows("m", "id, amount") == [(1, 0), (2, 20)]


def test_the_filter_column_is_probed_too(gated):
    gated.sql(SYNCED)
    sql = "SELECT id, amount, updated_at FROM raw.orders WHERE @incremental_filter"
    gated.model("m", sql, KEYED + 'filter_column = "synced_at"')
    gated.run()
    gated.sql("UPDATE raw.orders SET amount = 0, synced_at = '2026-02-01' WHERE id = 1")
    assert "MAX(synced_at) moved" in gated.run().reason("m")
    assert gated.rows("m", "id, amount") == [(1, 0), (2, 20)]


def test_a_filtering_view_has_a_maximum_of_its_own(gated):
    gated.sql("CREATE VIEW raw.first AS FROM raw.orders WHERE id = 1")
    gated.model("m", "SELECT id, amount, updated_at FROM raw.first", KEYED)
    gated.run()
    gated.sql("UPDATE raw.orders SET amount = 0, updated_at = '2026-01-01 12:00' WHERE id = 1")
    assert "view raw.first: MAX(updated_at) moved" in gated.run().reason("m")
    assert gated.rows("m", "amount") == [(0,)]


@pytest.mark.parametrize(
    ("settings", "flags", "amount"),
    [
        ("", [], 21),
        ('skip_evidence = "watermark"', [], 20),
        ("", ["--skip-evidence", "watermark"], 20),
        ("skip_rowcount_fallback = true", [], 20),
        ("lag_tolerance_seconds = 0", [], 20),
        ('skip_evidence = "content"\nlag_tolerance_seconds = 60', [], 21),
        ("skip_rowcount_fallback = true", ["--skip-evidence", "content"], 21),
    ],
)
def test_only_those_who_ask_for_watermarks_miss_an_update(shop, settings, flags, amount):
    shop.configure(f"[run]\nskip_unchanged = true\n{settings}")
    shop.model("m", "FROM raw.orders", INCREMENTAL + 'unique_key = ["id"]\nlookback = "1 day"')
    shop.run(*flags)
    shop.sql("UPDATE raw.orders SET amount = 21 WHERE id = 2")
    shop.run(*flags)
    assert shop.rows("m WHERE id = 2", "amount") == [(amount,)]
