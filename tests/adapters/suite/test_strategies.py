"""Each strategy leaves the same rows on every warehouse."""

from datetime import datetime

from rocky_engine.adapters.adapter import dialect_named
from tests.harness import EPHEMERAL, INCREMENTAL, KEEP_ROWS, VIEW

ALL = "SELECT * FROM raw.orders"
DAILY = """
    [strategy]
    type = "time_interval"
    time_column = "updated_at"
    granularity = "day"
    first_partition = "2026-01-01"
"""
WINDOW = f"{ALL} WHERE updated_at >= @start_date AND updated_at < '@end_date'"


def strategy(kind, settings):
    return f'[strategy]\ntype = "{kind}"\n{settings}\n'


def test_tables_views_and_ephemeral_models_follow_their_source(site):
    site.model("large", f"{ALL} WHERE amount > @var(least, 15) -- it's @var(unused)", EPHEMERAL)
    site.model("shown", "SELECT id, customer, 'é' AS accent FROM large;", VIEW, schema="staging")
    key = '[[surrogate_key]]\nname = "sk"\ncolumns = ["id", "customer"]\n'
    site.model("stored", "SELECT staging.shown.id, customer FROM staging.shown", key)
    site.run()
    # The key is md5("2-b"), as dbt computes it.
    assert site.rows(f"{site.schema}.stored") == [(2, "b", "7bef3e9119b746cd6cbd860a83c2f87e")]

    site.add_order((3, "c", 30, "2026-01-03 00:00:00"))
    assert site.rows("staging.shown") == [(2, "b", "é"), (3, "c", "é")]


def test_a_table_becomes_a_view_and_back_but_only_for_a_query_that_works(site):
    table = f"{site.schema}.m"
    site.model("m", "SELECT id FROM raw.orders")
    site.run()
    site.model("m", "SELECT nothing FROM raw.orders", VIEW)
    assert site.command("run").code == 1
    assert site.rows(table) == [(1,), (2,)]

    site.model("m", "SELECT amount FROM raw.orders")
    site.run()
    site.add_order((3, "c", 30, "2026-01-03 00:00:00"))
    assert site.rows(table) == [(10,), (20,), (30,)]

    site.model("m", "SELECT id FROM raw.orders", "")
    site.run()
    site.sql("DELETE FROM raw.orders")
    assert site.rows(table) == [(1,), (2,), (3,)]


def test_appends_add_each_row_once_also_without_the_state_store(site):
    site.model("plain", ALL, INCREMENTAL + KEEP_ROWS + 'on_schema_change = "append_new_columns"')
    site.model("window", f"{ALL} WHERE @incremental_filter", INCREMENTAL + 'lookback = "30 hours"')
    site.model("keyed", ALL, INCREMENTAL + 'unique_key = "id"')
    site.run()

    site.state.unlink()
    site.sql("DELETE FROM raw.orders WHERE id = 1")
    site.add_order(
        (1, "a", 11, "2026-01-03 00:00:00.000001"), (4, "late", 40, "2026-01-01 12:00:00")
    )
    site.model("plain", "SELECT *, 7 AS extra FROM raw.orders")
    site.run()
    site.run("--model", "plain")

    at = site.schema
    assert site.rows(f"{at}.plain", "id, amount, extra") == [
        (1, 10, None),
        (1, 11, 7),
        (2, 20, None),
    ]
    # The source has nothing as old as the first row any more, which is how a purge looks.
    assert site.rows(f"{at}.window", "id, amount") == [(1, 10), (1, 11), (2, 20), (4, 40)]
    assert site.rows(f"{at}.keyed", "id, amount") == [(1, 11), (2, 20)]


def test_a_bound_cuts_no_group_and_a_purge_takes_no_row(site):
    day, source = "CAST(updated_at AS DATE)", "FROM raw.orders WHERE @incremental_filter"
    by_day = 'timestamp_column = "d"\nfilter_column = "updated_at"\n'
    sums = f"SELECT {day} AS d, sum(amount) AS amount {source} GROUP BY 1"
    site.model("keyed", sums, strategy("incremental", by_day + 'unique_key = "d"'))
    site.model("keyless", sums, strategy("incremental", by_day + 'lookback = "9 days"'))
    site.model("daily", WINDOW, DAILY)
    text = f"SELECT id, {dialect_named(site.kind).as_text(day)} AS d {source}"
    site.model("texts", text, strategy("incremental", by_day))
    site.run("--from", "2026-01-01", "--to", "2026-01-02")

    site.sql("DELETE FROM raw.orders WHERE id = 1")
    site.run("--partition", "2026-01-02", "--lookback", "1")
    assert site.rows(f"{site.schema}.daily", "id") == [(1,), (2,)]
    assert site.rows(f"{site.schema}.keyless", "amount") == [(10,), (20,)]

    site.add_order((1, "a", 10, "2026-01-01 00:00:00"), (3, "c", 5, "2026-01-02 08:00:00"))
    site.run("--partition", "2026-01-02")
    for model in ("keyed", "keyless"):
        assert site.rows(f"{site.schema}.{model}", "amount") == [(10,), (25,)]
    assert site.rows(f"{site.schema}.texts", "id") == [(1,), (2,), (3,)]


def test_keys_and_partitions_match_null_with_null(site):
    site.add_order((3, None, 30, "2026-01-03 00:00:00"))
    site.model("merged", ALL, strategy("merge", 'unique_key = "customer"'))
    site.model("replaced", ALL, strategy("delete_insert", 'partition_by = "customer"'))
    site.run()

    site.sql("DELETE FROM raw.orders WHERE id > 1")
    site.add_order((4, None, 40, "2026-01-04 00:00:00"), (5, "c", 50, "2026-01-05 00:00:00"))
    site.run()

    for model in ("merged", "replaced"):
        rows = site.rows(f"{site.schema}.{model}", "id, customer")
        assert rows == [(1, "a"), (2, "b"), (4, None), (5, "c")]


def test_rows_that_a_strategy_refuses_leave_the_table_and_nothing_else(site):
    site.model("m", ALL, strategy("merge", 'unique_key = "customer"'))
    site.run()
    site.add_order((3, "a", 30, "2026-01-03 00:00:00"))

    for flags in ([], ["--full-refresh"]):
        answer = site.command("run", *flags)
        assert "2 rows for the unique key customer = a" in answer.stderr
        assert site.rows(f"{site.schema}.m", "id") == [(1,), (2,)]
    assert site.tables() == {"raw.orders", f"{site.schema}.m"}


def test_an_interval_is_replaced_and_its_neighbours_stay(site):
    site.model("daily", WINDOW, DAILY)
    site.run("--from", "2026-01-01", "--to", "2026-01-02")

    site.sql("UPDATE raw.orders SET amount = amount + 1")
    site.add_order((3, "c", 30, "2026-01-02 23:59:59.999999"), (4, "d", 40, "2026-01-03 00:00:00"))
    site.run("--partition", "2026-01-02")

    assert site.rows(f"{site.schema}.daily", "id, amount") == [(1, 10), (2, 21), (3, 30)]


def test_a_snapshot_keeps_each_version_and_marks_deletions(site):
    by_time = 'unique_key = "id"\nupdated_at = "updated_at"\nhard_deletes = "new_record"'
    site.model("timed", ALL, strategy("snapshot", by_time))
    site.model("checked", ALL, strategy("snapshot", 'unique_key = "id"\ncheck_cols = "all"'))
    site.run()

    site.sql("DELETE FROM raw.orders")
    site.add_order((1, "a", 11, "2026-01-05 00:00:00"), (3, "c", 30, "2026-01-03 00:00:00"))
    site.run()
    site.run("--model", "timed")

    timed, checked = f"{site.schema}.timed", f"{site.schema}.checked"
    assert site.rows(timed, "id, amount, is_current, is_deleted") == [
        (1, 10, False, False),
        (1, 11, True, False),
        (2, 20, False, False),
        (2, 20, True, True),
        (3, 30, True, False),
    ]
    assert site.rows(f"{timed} WHERE amount = 10", "valid_from, valid_to") == [
        (datetime(2026, 1, 1), datetime(2026, 1, 5))
    ]
    assert site.rows(timed, "count(DISTINCT snapshot_id)") == [(5,)]
    assert site.rows(checked, "id, amount, is_current") == [
        (1, 10, False),
        (1, 11, True),
        (2, 20, True),
        (3, 30, True),
    ]
