"""What `timing` says of a query, against what DuckDB returns for it."""

import duckdb
import pytest

from rocky_engine.sql.dialects import DUCKDB
from rocky_engine.sql.placeholders import END_DATE, INCREMENTAL_BOUND, START_DATE
from rocky_engine.sql.timing import timing


@pytest.fixture(scope="module")
def rows():
    """The time is a number, which a string compares with as it does with a timestamp."""
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT n AS ts, n % 2 AS id FROM range(1, 5) r(n)")
        connection.execute("CREATE TABLE u AS FROM t")
        yield lambda sql: connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("splits", "sql"),
    [
        (True, "SELECT ts, count(*) FROM t WHERE id >= 0 AND ({}) GROUP BY ts"),
        (True, "WITH q AS (FROM t WHERE {}) SELECT q.ts FROM q JOIN u USING (id)"),
        (True, "SELECT ts FROM t WHERE {} UNION ALL SELECT ts FROM u WHERE {}"),
        (False, "SELECT ts, count(*) FROM t WHERE {} GROUP BY ROLLUP (ts)"),
        (False, "SELECT ts, (SELECT count(*) FROM u WHERE {}) FROM t"),
        (False, "SELECT ts FROM t WHERE id IN (SELECT id FROM u WHERE {})"),
        (False, "SELECT t.ts, x.id FROM t LEFT JOIN (FROM u WHERE {}) x USING (id)"),
        (False, "SELECT ts FROM t WHERE {} OR id = 1"),
    ],
)
def test_partitions_are_built_together_only_if_that_gives_the_same_rows(rows, splits, sql):
    sql = sql.replace("{}", f"ts >= {START_DATE} AND ts < {END_DATE}")

    def between(start, end):
        return rows(sql.replace(START_DATE, str(start)).replace(END_DATE, str(end)))

    apart = [row for day in range(1, 5) for row in between(day, day + 1)]
    assert (sorted(apart, key=str) == sorted(between(1, 5), key=str)) == splits
    assert timing(DUCKDB.analyze(sql), DUCKDB, "ts").splits_by_time == splits


@pytest.mark.parametrize(
    ("commutes", "test"),
    [(True, "n = 1"), (True, "id >= 0 AND n = 1"), (False, "NOT n = 1"), (False, "n = 1 OR n = 2")],
)
def test_only_a_rank_that_must_be_first_deduplicates(commutes, test):
    sql = f"""SELECT ts, row_number() OVER (PARTITION BY id ORDER BY ts DESC) AS n
        FROM t WHERE ts > {INCREMENTAL_BOUND} QUALIFY {test}"""
    times = timing(DUCKDB.analyze(sql), DUCKDB, "ts")
    assert (times.filter_commutes, times.changes_older_rows) == (commutes, not commutes)
