"""An incremental table holds what its query gives, whatever the query does with its rows."""

import pytest

from rocky_engine.adapters.snowflake import dialect as snowflake
from rocky_engine.adapters.trino import dialect as trino
from rocky_engine.sql.dialects import DUCKDB
from rocky_engine.sql.placeholders import END_DATE, START_DATE, incremental_predicate
from rocky_engine.sql.timing import timing
from tests.harness import EPHEMERAL

NEW = "FROM events WHERE @incremental_filter"
DAILY = f"SELECT date_trunc('day', ts) AS t, sum(v) AS v {NEW} GROUP BY 1"
ROWS = f"SELECT v, ts AS t {NEW}"
LATEST = "row_number() OVER (PARTITION BY k ORDER BY ts DESC)"
BY_T, BY_K = 'unique_key = "t"\n', 'unique_key = "k"\n'


@pytest.fixture
def events(project):
    project.sql("CREATE TABLE events (k INT, v INT, ts TIMESTAMP, due TIMESTAMP)")
    add(project, (1, 1, "01 06"), (2, 2, "01 18"), (1, 4, "02 00"), (2, 8, "02 06"))
    return project


def add(project, *rows):
    """Each is (k, v, day and hour). The later a row, the earlier it is due."""
    for k, v, at in rows:
        due = f"DATE '2027-01-01' - {v}"
        project.sql(f"INSERT INTO events VALUES ({k}, {v}, '2026-01-{at}:00', {due})")


def define(project, sql, settings="", column="t", filtered="ts"):
    head = f'[strategy]\ntype = "incremental"\ntimestamp_column = "{column}"\n'
    project.model("m", sql, f'{head}filter_column = "{filtered}"\n{settings}')


def values(project):
    return [v for (v,) in project.rows("m", "v")]


@pytest.mark.parametrize("lookback", ["", 'lookback = "5 hours"'])
@pytest.mark.parametrize(
    ("sql", "key"),
    [
        (DAILY, BY_T),
        (DAILY, ""),
        (f"SELECT ts::DATE AS t, count(DISTINCT k) AS v {NEW} GROUP BY ALL", ""),
        (f"WITH e AS (SELECT * {NEW}) SELECT ts::DATE AS t, sum(v) FROM e GROUP BY 1", BY_T),
        (f"SELECT DISTINCT ts::DATE AS t, k {NEW}", ""),
        (f"SELECT ts::DATE AS t, v {NEW}", ""),
        (f"SELECT ts + INTERVAL 9 HOUR AS t, v {NEW}", 'unique_key = "v"\n'),
        (f"SELECT k, max(ts) AS t, sum(v) AS v {NEW} GROUP BY k", BY_K),
        (f"SELECT k, min(ts) AS t, sum(v) AS v {NEW} GROUP BY k HAVING count(*) > 1", BY_K),
        (f"SELECT k, max(due) AS t, sum(v) AS v {NEW} GROUP BY k", BY_K),
        (f"SELECT 1 AS k, max(ts) AS t, sum(v) AS v {NEW}", BY_K),
        (f"SELECT ts AS t, sum(v) OVER (PARTITION BY k ORDER BY ts) {NEW}", ""),
        (f"SELECT ts AS t, lag(v) OVER w {NEW} WINDOW w AS (ORDER BY ts)", BY_T),
        (f"SELECT ts AS t, lead(v) OVER (ORDER BY ts) {NEW}", ""),
        (f"SELECT ts AS t, sum(v) OVER (PARTITION BY ts::DATE) {NEW}", BY_T),
        (f"SELECT ts AS t, {LATEST} = 1 AS is_latest {NEW}", ""),
        (f"SELECT k, v, ts AS t {NEW} QUALIFY {LATEST} = 1", BY_K),
        (f"SELECT k, ts AS t, {LATEST} AS n {NEW} QUALIFY n <= 2", 'unique_key = ["k", "n"]\n'),
        (f"SELECT v, ts AS t {NEW} QUALIFY v = 1 OR lead(v) OVER (ORDER BY ts) IS NULL", ""),
        (DAILY.replace("'day', ts", "'day', coalesce(ts, now()::TIMESTAMP)"), BY_T),
        (f"SELECT k, arg_max(ts, v) AS t, sum(v) AS v {NEW} GROUP BY k", BY_K),
        (f"WITH e AS (SELECT * {NEW}) SELECT ts AS t, v / (SELECT sum(v) FROM e) FROM e", ""),
        (
            f"WITH g AS (SELECT k, sum(v) AS total {NEW} GROUP BY k) "
            "SELECT ts AS t, total FROM events JOIN g USING (k)",
            "",
        ),
        (f"SELECT k, v, ts AS t {NEW} QUALIFY {LATEST.replace(' DESC', '')} = 1", BY_K),
        (
            f"WITH e AS (SELECT * {NEW}) SELECT ts AS t, total FROM e "
            "JOIN (SELECT k, sum(v) AS total FROM e GROUP BY k) USING (k)",
            "",
        ),
        (
            f"WITH e AS (SELECT * {NEW}) "
            "SELECT a.ts AS t, b.v FROM e a LEFT JOIN e b ON a.v = 2 * b.v",
            "",
        ),
    ],
)
def test_every_run_leaves_what_a_full_build_gives(events, sql, key, lookback):
    define(events, sql, key + lookback)
    whole = f"({sql.replace('@incremental_filter', 'true')})"
    events.run()
    for new in ([], [(1, 16, "02 09")], [(3, 32, "02 20"), (2, 64, "03 00")]):
        add(events, *new)
        events.run()
        assert events.rows("m") == events.rows(whole)


@pytest.mark.parametrize("key", ["", 'unique_key = "day"'])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT day, sum(v) AS v FROM sales GROUP BY day",
        "FROM (SELECT day, sum(v) AS v FROM sales GROUP BY 1) WHERE @incremental_filter",
        "FROM daily WHERE @incremental_filter",
    ],
)
def test_the_newest_group_is_completed_wherever_the_filter_stands(events, sql, key):
    events.sql("CREATE VIEW sales AS SELECT ts::DATE AS day, v FROM events")
    events.model("daily", "SELECT day, sum(v) AS v FROM sales GROUP BY day", EPHEMERAL)
    define(events, sql, key, column="day", filtered="day")
    events.run()
    add(events, (1, 16, "02 20"))
    events.run()
    assert values(events) == [3, 28]


def test_a_filter_on_another_column_does_not_cut_a_window_over_the_timestamp(events):
    sql = f"SELECT v AS id, due AS t, sum(v) OVER (PARTITION BY due) AS v {NEW}"
    events.sql("UPDATE events SET due = '2026-01-02'")
    define(events, sql, 'unique_key = "id"')
    events.run()
    events.run()
    assert values(events) == [15] * 4


def test_computing_every_row_again_keeps_those_that_the_source_has_deleted(events):
    define(events, f"SELECT v, ts AS t, lead(v) OVER (ORDER BY ts) AS next {NEW}")
    events.run()
    events.sql("DELETE FROM events WHERE v = 2")
    add(events, (1, 16, "03 00"))
    events.run()
    assert events.rows("m", "v, next") == [(1, 2), (2, 4), (4, 8), (8, 16), (16, None)]


def test_a_lookback_that_ends_inside_a_group_takes_all_of_it(events):
    define(events, DAILY, BY_T + 'lookback = "5 hours"')
    events.run()
    add(events, (1, 100, "01 23"))
    events.run()
    assert values(events) == [12, 103]


def test_a_filter_on_another_column_adds_to_the_rows_above_the_bound(events):
    define(events, f"SELECT v, ts AS t {NEW}", 'unique_key = "v"', filtered="due")
    events.run()
    events.sql(
        "INSERT INTO events VALUES (1, 16, '2020-01-01', '2026-06-01'), "
        "(1, 32, '2026-01-03', '2020-01-01')"
    )
    events.run()
    assert values(events) == [1, 2, 4, 8, 16, 32]


@pytest.mark.parametrize("time", ["ts", "ts::DATE"])
def test_a_filter_that_is_widened_with_or_refreshes_those_keys_too(events, time):
    define(events, f"SELECT due, v, {time} AS t {NEW} OR v > 99", 'unique_key = "due"')
    events.run()
    events.sql("UPDATE events SET v = 100 WHERE v = 1")
    events.run()
    assert values(events) == [2, 4, 8, 100]


def test_the_time_of_loading_as_the_timestamp_repeats_no_row(events):
    define(events, f"SELECT v, now() AS t {NEW}")
    events.run()
    events.run()
    assert values(events) == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("sql", "settings"),
    [
        (f"SELECT k, max(ts) AS t {NEW} GROUP BY k", ""),
        (f"SELECT v, now() AS t {NEW}", 'lookback = "1 day"'),
    ],
)
def test_rows_that_only_a_key_could_replace_need_one(events, sql, settings):
    define(events, sql, settings)
    assert "set `unique_key`" in events.refused("run")


@pytest.mark.parametrize("dialect", [DUCKDB, snowflake.DIALECT])
@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT * {NEW}",
        "SELECT ts, d.n FROM events JOIN (SELECT k, count(*) AS n FROM other GROUP BY k) d "
        "USING (k) WHERE @incremental_filter",
        f"SELECT * {NEW} QUALIFY {LATEST} = 1",
        f"WITH e AS (SELECT *, {LATEST} AS n {NEW}) "
        "SELECT e.ts, name FROM e JOIN names USING (k) WHERE n = 1",
        f"SELECT ts {NEW} UNION ALL SELECT ts FROM other WHERE @incremental_filter",
    ],
)
def test_ordinary_queries_read_only_their_new_rows(dialect, sql):
    query = dialect.analyze(sql.replace("@incremental_filter", incremental_predicate('"ts"')))
    found = timing(query, dialect, "ts")
    assert found.filter_commutes and found.follows_filter and found.is_copied
    assert not found.is_group_key


@pytest.mark.parametrize(
    ("sql", "key", "expected"),
    [
        (ROWS, "", [1, 2, 4, 8, 16]),
        (f"SELECT v, ts::DATE AS t {NEW}", "", [1, 2, 4, 8, 16]),
        (DAILY, "", [3, 12, 16]),
        (DAILY, BY_T, [3, 12, 16]),
    ],
)
def test_a_lookback_keeps_what_the_source_has_purged(events, sql, key, expected):
    add(events, (1, 16, "03 00"))
    define(events, sql, key + 'lookback = "30 days"')
    events.run()
    for purged in ("v < 8", "v < 16", "true"):
        events.sql(f"DELETE FROM events WHERE {purged}")
        events.run()
        assert values(events) == expected


def test_a_deletion_inside_the_lookback_is_no_purge(events):
    define(events, ROWS, 'lookback = "13 hours"')
    events.run()
    events.sql("DELETE FROM events WHERE v = 2")
    events.run()
    assert values(events) == [1, 4, 8]


@pytest.mark.parametrize(
    ("sql", "key"),
    [(DAILY, BY_T), (f"SELECT k, min(ts) AS t, sum(v) AS v {NEW} GROUP BY k", BY_K)],
)
def test_a_group_that_can_still_grow_is_not_computed_from_half_its_rows(events, sql, key):
    define(events, sql, key)
    events.run()
    before = values(events)
    events.sql("DELETE FROM events WHERE v < 8")
    assert "may have purged" in events.command("run").stderr
    assert values(events) == before


@pytest.mark.parametrize(
    ("first", "second", "is_ordered"),
    [
        ("2026-09-01", "2026-10-01 08:00:00.5", True),
        ("2026-09-01T00:00:00Z", "2026-10-01T00:00:00Z", True),
        ("2026-09-01T00:00:00+02:00", "2026-10-01T00:00:00.5+02:00", True),
        ("20260901", "20261001", True),
        ("1767225600", "1767225601", True),
        ("9", "10", False),
        ("2026-09-01", "10/1/2026", False),
        ("2026-09-01T09:00", "2026-09-01 10:00", False),
        ("2026-10-25T02:30:00+02:00", "2026-10-25T02:10:00+01:00", False),
    ],
)
def test_text_is_a_timestamp_only_while_it_sorts_by_time(project, first, second, is_ordered):
    project.sql(f"CREATE TABLE events AS SELECT 1 AS v, '{first}' AS ts")
    define(project, "FROM events", column="ts")
    project.run()
    project.sql(f"INSERT INTO events VALUES (2, '{second}')")
    answer = project.command("run")
    assert ("does not sort by time" not in answer.stderr) == is_ordered
    assert values(project) == ([1, 2] if is_ordered else [1])


@pytest.mark.parametrize("text", ["9/1/2026", "01092026", "Jan 2026"])
def test_text_in_another_order_leaves_no_table(project, text):
    define(project, f"SELECT '{text}' AS t")
    assert "does not sort by time" in project.command("run").stderr
    assert project.tables() == set()


def test_a_number_can_be_the_timestamp(events):
    define(events, f"SELECT v {NEW}", column="v", filtered="v")
    events.run()
    add(events, (1, 16, "01 00"))
    events.run()
    assert values(events) == [1, 2, 4, 8, 16]


@pytest.mark.parametrize("dialect", [DUCKDB, snowflake.DIALECT, trino.DIALECT])
@pytest.mark.parametrize("time", ["ts", "e.ts", "CAST(ts AS DATE)"])
def test_an_ordinary_query_can_build_many_partitions_at_once(dialect, time):
    start, end = map(dialect.interval_bound, (START_DATE, END_DATE))
    sql = f"SELECT {time} AS t FROM events e WHERE {time} >= {start} AND {time} < {end}"
    assert timing(dialect.analyze(sql), dialect, "t").splits_by_time
