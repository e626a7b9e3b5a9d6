"""Which SQL can skip."""

import pytest

from rocky_engine.sql import functions
from tests.harness import EPHEMERAL, VIEW

MARK = "UPDATE raw.orders SET amount = amount + 1"

IMPURE = {
    "current_timestamp": "SELECT amount, CURRENT_TIMESTAMP AS x FROM raw.orders",
    "now": "SELECT amount, NOW() AS x FROM raw.orders",
    "today": "SELECT amount FROM raw.orders WHERE updated_at < today() + 99999",
    "current_date": "SELECT amount, current_date AS x FROM raw.orders",
    "localtimestamp": "SELECT amount, localtimestamp AS x FROM raw.orders",
    "random": "SELECT amount FROM raw.orders ORDER BY RANDOM()",
    "uuid": "SELECT amount, uuid() AS x FROM raw.orders",
    "gen_random_uuid": "SELECT amount, gen_random_uuid() AS x FROM raw.orders",
    "current_user": "SELECT amount, CURRENT_USER AS x FROM raw.orders",
    "user": "SELECT amount, user AS x FROM raw.orders",
    "current_catalog": "SELECT amount, CURRENT_CATALOG AS x FROM raw.orders",
    "current_setting": "SELECT amount, current_setting('threads') AS x FROM raw.orders",
    "getdate": "SELECT amount, getdate() AS x FROM raw.orders",
    "nextval": "SELECT amount, nextval('counter') AS x FROM raw.orders",
    "age": "SELECT amount, age(updated_at) AS x FROM raw.orders",
    "chained_age": "SELECT amount, updated_at.age() AS x FROM raw.orders",
    "rowid": "SELECT amount, o.rowid AS x FROM raw.orders o",
    "any_value": "SELECT any_value(amount) AS amount FROM raw.orders GROUP BY id",
    "array_agg": "SELECT array_agg(amount)[1] AS amount FROM raw.orders GROUP BY id",
    "list": "SELECT list(amount)[1] AS amount FROM raw.orders GROUP BY id",
    "mode": "SELECT mode(amount) AS amount FROM raw.orders GROUP BY id",
    "string_agg": "SELECT amount, string_agg(customer) AS x FROM raw.orders GROUP BY amount",
    "arg_max": "SELECT arg_max(amount, id) AS amount FROM raw.orders GROUP BY id",
    "limit": "SELECT amount FROM raw.orders LIMIT 5",
    "fetch": "SELECT amount FROM raw.orders FETCH FIRST 5 ROWS ONLY",
    "offset": "SELECT amount FROM raw.orders OFFSET 0",
    "distinct_on": "SELECT DISTINCT ON (id) amount FROM raw.orders",
    "row_number": "SELECT amount, row_number() OVER () AS x FROM raw.orders",
    "lag": "SELECT amount, lag(id) OVER (PARTITION BY customer) AS x FROM raw.orders",
    "rows_frame": "SELECT amount, sum(id) OVER (ROWS 1 PRECEDING) AS x FROM raw.orders",
    "sample": "SELECT amount FROM raw.orders USING SAMPLE 10 ROWS",
    "table_sample": "SELECT amount FROM raw.orders TABLESAMPLE 10 ROWS",
    "positional": "SELECT a.amount FROM raw.orders a POSITIONAL JOIN raw.orders b",
    "shadowed": "SELECT amount, reverse(customer) AS x FROM raw.orders",
    "inner_limit": "SELECT amount FROM (FROM raw.orders LIMIT 5) ORDER BY amount",
}

NOT_PLAIN = {
    "cte": "WITH o AS (SELECT amount FROM raw.orders) SELECT amount FROM o",
    "from_subquery": "SELECT amount FROM (SELECT amount FROM raw.orders)",
    "in_subquery": "SELECT amount FROM raw.orders WHERE id IN (SELECT id FROM raw.orders)",
    "exists_subquery": "SELECT amount FROM raw.orders WHERE EXISTS (SELECT 1 FROM raw.orders)",
    "scalar_subquery": "SELECT amount, (SELECT max(id) FROM raw.orders) AS x FROM raw.orders",
    "united": "SELECT amount FROM raw.orders UNION SELECT amount FROM raw.orders",
    "intersected": "SELECT amount FROM raw.orders INTERSECT SELECT amount FROM raw.orders",
    "excepted": "SELECT amount FROM raw.orders EXCEPT SELECT 0",
    "static_pivot": "FROM raw.orders PIVOT (sum(id) FOR customer IN ('a') GROUP BY amount)",
    "dynamic_pivot": "PIVOT raw.orders ON customer USING sum(id) GROUP BY amount",
    "unpivoted": "UNPIVOT raw.orders ON id INTO NAME k VALUE v",
    "unnest_table": "SELECT amount FROM raw.orders, UNNEST([id])",
    "unnest_column": "SELECT unnest([amount]) AS amount FROM raw.orders",
    "nested_join": (
        "SELECT a.amount FROM raw.orders a "
        "JOIN (raw.orders b JOIN raw.orders c ON b.id = c.id) ON a.id = b.id"
    ),
    "lateral_join": "SELECT y AS amount FROM raw.orders, LATERAL (SELECT amount AS y)",
    "recursion": (
        "WITH RECURSIVE r AS (SELECT amount, 0 AS n FROM raw.orders "
        "UNION ALL SELECT amount, n + 1 FROM r WHERE n < 1) SELECT amount FROM r WHERE n = 1"
    ),
}

PURE = {
    "ordered_limit": "SELECT amount FROM raw.orders ORDER BY id LIMIT 5",
    "ordered_list": "SELECT array_agg(amount ORDER BY id)[1] AS amount FROM raw.orders GROUP BY id",
    "ordered_mode": (
        "SELECT mode() WITHIN GROUP (ORDER BY amount) AS amount FROM raw.orders GROUP BY id"
    ),
    "ordered_window": "SELECT amount, rank() OVER w AS x FROM raw.orders WINDOW w AS (ORDER BY id)",
    "whole_partition": "SELECT amount, sum(id) OVER (PARTITION BY customer) AS x FROM raw.orders",
    "ordered_distinct": "SELECT DISTINCT ON (id) amount FROM raw.orders ORDER BY id, amount",
    "two_ages": "SELECT amount, age(updated_at, DATE '2020-01-01') AS x FROM raw.orders",
    "joined": "SELECT a.amount FROM raw.orders a, raw.orders b JOIN raw.orders c USING (id) "
    "WHERE a.id = b.id",
    "words_in_text": "SELECT amount, 'now() random()' AS x FROM raw.orders -- current_date",
    "analytics": """
        SELECT amount, upper(customer) || lpad(id::TEXT, 3, '0') AS a, round(sqrt(id), 2) AS b,
            strftime(date_trunc('month', updated_at + INTERVAL 1 DAY), '%Y') AS c,
            extract(dow FROM updated_at) AS d, list_sum([x * 2 FOR x IN [id, 1]]) AS e,
            {'k': id}.k AS f, to_json({'k': id})->>'k' AS g, regexp_extract(customer, '.') AS h,
            CASE WHEN customer LIKE 'a%' THEN nullif(id, 0) ELSE coalesce(id, 0) END AS i,
            trim(customer)[1:1] AS j, updated_at AT TIME ZONE 'UTC' IS NULL AS k
        FROM raw.orders""",
}


def second_run(project, models):
    """Run, mark the source without changing its size, and run again."""
    for name, sql in models.items():
        project.model(f"m_{name}", sql)
    project.run()
    unchanged = project.run()
    project.sql(MARK)
    project.run()
    marked = {n for n in models if project.rows(f"m_{n}", "amount") == [(11,), (21,)]}
    return unchanged, marked


def test_impure_sql_always_builds(either):
    either.sql(
        "CREATE SEQUENCE counter; CREATE MACRO reverse(x) AS x; CREATE MACRO getdate() AS now()"
    )
    answer, marked = second_run(either, IMPURE)
    assert marked == set(IMPURE)
    assert {
        name for name in IMPURE if "non-deterministic" not in answer.reason(f"m_{name}")
    } == set()


def test_watermark_evidence_skips_nothing_but_a_plain_select(counting):
    answer, marked = second_run(counting, NOT_PLAIN)
    assert marked == set(NOT_PLAIN)
    assert all("lineage is unproven" in answer.reason(f"m_{name}") for name in NOT_PLAIN)


def test_pure_plain_sql_skips_on_a_row_count(counting):
    answer, marked = second_run(counting, PURE)
    assert (answer.built, marked) == (set(), set())


def test_content_evidence_skips_any_pure_sql_and_sees_the_update(content):
    answer, marked = second_run(content, PURE | NOT_PLAIN)
    assert answer.built == set()
    assert marked == set(PURE | NOT_PLAIN)


@pytest.mark.parametrize("selection", [[], ["--model", "reader"]])
@pytest.mark.parametrize("between", ["view", "ephemeral", "users_view", "macro"])
def test_impurity_reaches_the_reader(either, between, selection):
    volatile = "SELECT id, random() AS r FROM raw.orders"
    reader = "SELECT r FROM middle"
    if between == "users_view":
        either.sql(f"CREATE VIEW middle AS {volatile}")
    elif between == "macro":
        either.sql("CREATE MACRO inner_draw() AS random(); CREATE MACRO draw() AS inner_draw()")
        reader = "SELECT draw() AS r FROM raw.orders"
    else:
        either.model("middle", volatile, VIEW if between == "view" else EPHEMERAL)
    either.model("reader", reader)
    either.run()
    first = either.rows("reader")
    assert "random()" in either.run(*selection).reason("reader")
    assert either.rows("reader") != first


def test_the_allowlist_names_only_what_duckdb_has_and_calls_consistent(project):
    listed = functions.VOCABULARY.listed | functions.GENERATORS | functions.FILE_READERS
    known = project.sql("SELECT lower(function_name), stability FROM duckdb_functions()")
    assert listed - {name for name, _ in known} <= {"unlist"}  # the binder's own word
    assert {name for name, stability in known if stability == "VOLATILE"} & listed == set()
