"""The content policy: fingerprints, column precision, early cutoff and files."""

import pytest

from rocky_engine.adapters.duckdb.session import DuckDBSession
from tests.harness import EPHEMERAL, INCREMENTAL, THIRD_ORDER, VIEW

NEW_CUSTOMER = "UPDATE raw.orders SET customer = 'b' WHERE id = 1"


def assert_current(project, name, sql):
    assert project.rows(name) == project.rows(f"({sql})")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(1, 'x'), (2, 'y')", "(1, 'y'), (2, 'x')"),
        ("(1, 'x'), (1, 'x'), (2, 'y')", "(3, 'z'), (3, 'z'), (2, 'y')"),
        ("(1, 'x'), (1, 'x'), (2, 'y')", "(1, 'x'), (2, 'y'), (2, 'y')"),
        ("('ab', 'c')", "('a', 'bc')"),
        ("('', 'x')", "(NULL::TEXT, 'x')"),
        ("(NULL::INT, 1)", "(1, NULL::INT)"),
        ("(0.0::DOUBLE, 1)", "(-0.0::DOUBLE, 1)"),
        ("([0.0::DOUBLE], 1)", "([-0.0::DOUBLE], 1)"),
        ("([[1], [2]], 1)", "([[1, 2]], 1)"),
        ("({'k': NULL::INT}, 1)", "(NULL::STRUCT(k INT), 1)"),
        ("(INTERVAL 1 MONTH, 1)", "(INTERVAL 30 DAY, 1)"),
        ("('a' COLLATE NOCASE, 1)", "('A' COLLATE NOCASE, 1)"),
    ],
)
def test_the_fingerprint_tells_these_apart(content, before, after):
    sql = "SELECT a::TEXT AS a, b::TEXT AS b FROM raw.t"
    content.model("m", sql)
    for values in (before, after):
        content.sql(f"CREATE OR REPLACE TABLE raw.t AS FROM (VALUES {values}) v(a, b)")
        assert content.run().built == {"m"}
    assert_current(content, "m", sql)


def test_a_reload_of_the_same_rows_in_another_order_is_no_change(content):
    content.model("m", "SELECT * FROM raw.orders")
    content.run()
    content.sql("CREATE OR REPLACE TABLE raw.orders AS FROM raw.orders ORDER BY id DESC")
    assert content.run().skipped == {"m"}
    assert_current(content, "m", "FROM raw.orders")


def test_the_watermark_settings_are_ignored(content):
    content.configure(
        '[run]\nskip_unchanged = true\nskip_evidence = "content"\n'
        "skip_rowcount_fallback = true\nlag_tolerance_seconds = 99999"
    )
    content.model("m", "SELECT customer FROM raw.orders")
    content.run()
    content.sql(NEW_CUSTOMER)
    assert content.run().reason("m") == "source raw.orders: the columns read (customer) changed"
    assert content.rows("m") == [("b",), ("b",)]


READS_CUSTOMER = {
    "filtered": "SELECT id FROM raw.orders WHERE customer = 'a'",
    "grouped": "SELECT count(*) AS n FROM raw.orders GROUP BY customer",
    "ordered": "SELECT id FROM raw.orders ORDER BY customer, id DESC LIMIT 1",
    "using_key": "SELECT id FROM raw.orders JOIN raw.people USING (customer)",
    "natural_key": "SELECT id FROM raw.orders NATURAL JOIN raw.people",
    "star": "SELECT * FROM raw.orders",
    "table_star": "SELECT o.* FROM raw.orders o",
    "from_first": "FROM raw.orders",
    "pattern": "SELECT COLUMNS('^c') FROM raw.orders",
    "whole_row": "SELECT o::TEXT AS r FROM raw.orders o",
    "whole_row_by_name": "SELECT to_json(orders)::TEXT AS r FROM raw.orders",
    "by_position": "SELECT #2 AS c FROM raw.orders",
    "renamed": "SELECT y FROM raw.orders AS o(x, y)",
    "method": "SELECT customer.upper() AS c FROM raw.orders",
    "qualified": "SELECT shop.raw.orders.customer FROM raw.orders",
    "other_case": 'SELECT "CUSTOMER" FROM raw.orders',
    "correlated": "SELECT (SELECT 1 FROM range(1) WHERE customer = 'a') AS x FROM raw.orders",
    "windowed": "SELECT count(*) OVER (PARTITION BY customer) AS n FROM raw.orders",
    "qualify_clause": "SELECT id FROM raw.orders QUALIFY count(*) OVER (PARTITION BY customer) = 1",
    "agg_filter": "SELECT count(*) FILTER (customer = 'a') AS n FROM raw.orders",
    "lambda_body": "SELECT list_transform([1], lambda x: customer) AS l FROM raw.orders",
    "column_wins": "SELECT 'a' AS customer, id FROM raw.orders WHERE customer = 'a'",
    "implicit_group": (
        "SELECT count(*) AS n FROM (PIVOT raw.orders ON id, updated_at USING sum(amount))"
    ),
    "through_macro": "SELECT id FROM of_customer('a')",
    "view_filter": "SELECT id FROM raw.only_a",
    "view_alias": "SELECT id FROM raw.by_alias",
    "view_distinct": "SELECT one FROM raw.distinct_customers",
    "view_unnest": "SELECT id FROM raw.multiplied",
    "view_renamed": "SELECT id FROM raw.swapped",
}
IGNORES_CUSTOMER = {
    "selected": "SELECT id, amount FROM raw.orders WHERE amount > 0 ORDER BY ALL",
    "counted": "SELECT count(*) AS n FROM raw.orders",
    "namesake": "SELECT p.customer, o.id FROM raw.orders o, raw.people p",
    "cte_star": "WITH o AS (SELECT id FROM raw.orders) SELECT * FROM o",
    "exists_star": "SELECT 1 AS x WHERE EXISTS (SELECT * FROM raw.orders WHERE id = 1)",
    "grouped_pivot": "PIVOT raw.orders ON id USING sum(amount) GROUP BY updated_at",
    "view_unused": "SELECT id FROM raw.named",
}


def test_a_column_rebuilds_exactly_the_models_that_read_it(content):
    content.sql("""
        CREATE TABLE raw.people AS SELECT 'a' AS customer;
        CREATE MACRO of_customer(who) AS TABLE SELECT id FROM raw.orders WHERE customer = who;
        CREATE VIEW raw.only_a AS SELECT id FROM raw.orders WHERE customer = 'a';
        CREATE VIEW raw.by_alias AS SELECT id, customer AS who FROM raw.orders WHERE who = 'a';
        CREATE VIEW raw.distinct_customers AS SELECT DISTINCT 1 AS one, customer FROM raw.orders;
        CREATE VIEW raw.multiplied AS
            SELECT id, unnest(range(ascii(customer) - 96)) AS n FROM raw.orders;
        CREATE VIEW raw.swapped (customer, id) AS SELECT id, customer FROM raw.orders;
        CREATE VIEW raw.named AS SELECT id, upper(customer) AS who FROM raw.orders;
    """)
    models = READS_CUSTOMER | IGNORES_CUSTOMER
    for name, sql in models.items():
        content.model(name, sql)
    content.run()
    content.sql(NEW_CUSTOMER)
    assert content.run().built == set(READS_CUSTOMER)
    for name, sql in models.items():
        assert_current(content, name, sql)


def test_the_number_of_rows_is_always_read(content):
    content.model("m", "SELECT 1 AS one FROM raw.orders")
    content.run()
    content.sql(THIRD_ORDER)
    content.run()
    assert content.rows("m") == [(1,)] * 3


def test_a_new_column_matters_only_if_a_name_in_the_query_now_means_it(content):
    content.model("m", "SELECT id, 5 AS bonus, bonus + 1 AS more FROM raw.orders")
    content.run()
    content.sql("ALTER TABLE raw.orders ADD note VARCHAR")
    assert content.run().skipped == {"m"}
    content.sql("ALTER TABLE raw.orders ADD bonus INTEGER DEFAULT 100")
    content.run()
    assert content.rows("m", "more") == [(101,), (101,)]


@pytest.mark.parametrize("sidecar", ["", VIEW, EPHEMERAL])
def test_a_change_stops_at_the_first_model_that_does_not_read_it(content, sidecar):
    content.model("staged", "SELECT id, customer, amount FROM raw.orders", sidecar)
    content.model("amounts", "SELECT sum(amount) AS total FROM staged")
    content.model("names", "SELECT length(customer) AS size FROM staged")
    content.model("below", "SELECT size FROM names")
    content.run()
    content.sql(NEW_CUSTOMER)
    answer = content.run()
    assert answer.skipped == {"amounts", "below"}
    assert "names was rebuilt, but the columns read came out the same" in answer.reason("below")
    content.sql("UPDATE raw.orders SET customer = 'bb'")
    assert content.run().skipped == {"amounts"}
    assert (content.rows("amounts"), content.rows("below")) == ([(30,)], [(2,), (2,)])


def test_a_table_is_scanned_once_however_many_models_read_it(content, monkeypatch):
    for column in ("id", "customer", "amount"):
        content.model(f"by_{column}", f"SELECT {column} FROM raw.orders")
        content.model(f"from_{column}", f"SELECT {column} FROM by_{column}")
    scanned, scan = [], DuckDBSession.scan

    def recording(session, name, watermarks=(), checksums=(), nulls=()):
        scanned.extend([name.short] if checksums or nulls else [])
        return scan(session, name, watermarks, checksums, nulls)

    monkeypatch.setattr(DuckDBSession, "scan", recording)
    content.run()
    assert len(scanned) == len(set(scanned)) == 7
    scanned.clear()
    content.sql("CREATE TABLE other AS SELECT 1")
    assert content.run().built == set()
    assert len(scanned) == len(set(scanned)) == 7


@pytest.mark.parametrize(
    "reader", ["read_csv('data/*.csv')", "'data/*.csv'", "read_csv(['data/*.csv'])"]
)
def test_files_are_judged_by_their_list_and_bytes(content, reader):
    content.write("data/a.csv", "n\n1\n")
    content.model("m", f"SELECT n FROM {reader}")
    content.run()
    content.write("data/a.csv", "n\n1\n")
    assert content.run().skipped == {"m"}
    content.write("data/a.csv", "n\n2\n")
    assert content.run().reason("m").endswith("a.csv changed")
    content.write("data/b.csv", "n\n3\n")
    assert content.run().reason("m").endswith("b.csv is new")
    assert content.rows("m") == [(2,), (3,)]
    (content.root / "data/a.csv").unlink()
    content.run()
    assert content.rows("m") == [(3,)]


def test_a_file_that_changes_during_the_build_leaves_no_baseline(content, monkeypatch):
    content.write("a.csv", "n\n1\n")
    content.model("m", "SELECT n FROM read_csv('a.csv')")
    replace_table = DuckDBSession.replace_table

    def racing(*arguments):
        content.write("a.csv", "n\n2\n")
        replace_table(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(DuckDBSession, "replace_table", racing)
        content.run()
    content.write("a.csv", "n\n1\n")
    assert content.run().built == {"m"}
    assert content.rows("m") == [(1,)]


@pytest.mark.parametrize(
    ("setup", "sql", "reason"),
    [
        (
            "CREATE TABLE raw.t AS SELECT 1::VARIANT AS v",
            "SELECT 1 AS x FROM raw.t WHERE v IS NOT NULL",
            "cannot be fingerprinted",
        ),
        (
            "SELECT 1",
            "SELECT id AS x FROM query_table('raw.orders') WHERE id = 1",
            "unknown table function",
        ),
        (
            "COPY (SELECT 1 AS x) TO '{root}/a.csv'",
            "SELECT x FROM read_csv('a' || '.csv')",
            "computed file path",
        ),
        (
            "CREATE TABLE raw.t (x INT, s TEXT, bad INT AS (s::INT)); "
            "INSERT INTO raw.t VALUES (1, '1'); UPDATE raw.t SET s = 'oops'",
            "SELECT x FROM raw.t WHERE true OR bad = 1",
            "the probe failed",
        ),
    ],
)
def test_what_cannot_be_observed_builds_with_that_reason(content, setup, sql, reason):
    content.sql(setup.format(root=content.root))
    content.model("m", sql)
    content.run()
    answer = content.run()
    assert answer.built == {"m"}
    assert reason in answer.reason("m")
    assert content.rows("m") == [(1,)]


def test_a_remote_file_would_build_and_its_address_is_not_repeated(content):
    content.model("m", "SELECT * FROM read_parquet('s3://bucket/a.parquet?key=hunter2')")
    answer = content.run("--dry-run")
    assert answer.decisions == {"m": "build"}
    assert "a remote file (s3)" in answer.reason("m")
    assert "hunter2" not in answer.stdout


def test_a_type_that_is_named_in_a_string_is_an_input(content):
    parsed = """from_json('{"a": 1.2346}', '{"a": "price"}')"""
    content.model("m", f"SELECT {parsed}.a::TEXT AS a")
    for digits, expected in ((1, "1.2"), (3, "1.235")):
        content.sql(f"CREATE OR REPLACE TYPE price AS DECIMAL(10, {digits})")
        content.run()
        assert content.rows("m") == [(expected,)]


def test_a_build_that_lowers_the_bound_is_no_reason_to_skip_the_next(content):
    content.model("m", "SELECT id, updated_at FROM raw.orders", INCREMENTAL + 'lookback = "1 hour"')
    content.run()
    content.sql("UPDATE raw.orders SET id = 3, updated_at = '2026-01-01 12:00' WHERE id = 2")
    content.run()
    content.run()
    assert content.rows("m", "id") == [(1,), (3,)]
    assert content.run().built == set()


@pytest.mark.parametrize("between", ["users_view", "ephemeral"])
@pytest.mark.parametrize("change", ["DROP customer", "ALTER customer TYPE INTEGER USING 1"])
def test_a_skip_does_not_hide_that_an_unused_output_is_broken(content, between, change):
    staged = "SELECT id, upper(customer) AS who FROM raw.orders"
    if between == "ephemeral":
        content.model("staged", staged, EPHEMERAL)
    else:
        content.sql(f"CREATE VIEW staged AS {staged}")
    content.model("m", "SELECT id FROM staged")
    content.run()
    content.sql(f"ALTER TABLE raw.orders {change}")
    answer = content.command("run")
    assert answer.code != 0
    assert "column customer" in answer.reason("m")
