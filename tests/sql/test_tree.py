"""The two lowerings against each other, and what the tree promises of keys and the unknown."""

import json
import re
from pathlib import Path

import pytest

from rocky_engine.adapters.adapter import dialect_named
from rocky_engine.sql import analysis, tree
from rocky_engine.sql.dialects import DUCKDB
from rocky_engine.sql.parser import children, serialize_all
from rocky_engine.sql.portable.parser import parse
from rocky_engine.sql.pruning import prune
from rocky_engine.sql.query import Hazard

ROOT = Path(__file__).parents[2]
TPCH = sorted((ROOT / "tests/tpch").glob("*.sql"))
EXAMPLE = sorted((ROOT / "example_project").glob("**/models/**/*.sql"))
SERVERS = ["trino", "snowflake", "databricks", "bigquery"]


def facts(parsed):
    """What any two dialects must agree on. They differ in what is a call and what is syntax."""
    query = analysis.query_of(parsed)
    return {
        "tables": {(t.span, t.parts, t.alias): t.columns_read(None) for t in query.tables},
        "outputs": [
            (
                o.name,
                {(query.tables[i.table].span, i.column.lower()) for i in o.origins if i.table >= 0},
            )
            for o in query.outputs
        ],
        "findings": {(finding.hazard, finding.construct) for finding in query.findings},
        "structure": sorted(filter(None, map(structure, tree.walk(parsed.root))), key=str),
    }


def structure(node):
    match node:
        case tree.Select():
            picks = (node.is_distinct, len(node.order), len(node.limit), bool(node.qualify))
            return "select", len(node.items), node.is_grouped, node.has_grouping_sets, picks
        case tree.Join():
            return "join", node.kind, node.method, node.using, bool(node.on)
        case tree.SetOperation():
            return node.operator, node.is_all, len(node.branches)
        case tree.Window():
            return "window", len(node.partition), len(node.order), node.has_rows_frame
        case tree.Call(role="aggregate"):
            return "aggregate", node.name.removesuffix("_star")
    return None


@pytest.mark.parametrize("dialect", SERVERS)
def test_tpch_reads_alike_in_every_dialect(dialect):
    assert len(TPCH) == 22
    for sql in (path.read_text() for path in TPCH):
        assert facts(dialect_named(dialect).parse(sql)) == facts(DUCKDB.parse(sql))
        assert not any(call.finding for call in dialect_named(dialect).analyze(sql).calls)


def test_the_example_reads_alike_through_both_parsers():
    assert len(EXAMPLE) > 20
    for path in EXAMPLE:
        sql = re.sub(r"(?s)\A---toml.*?\n---", "", path.read_text())
        sql = re.sub(r"@var\([^)]*\)|@\w+", "1", sql)
        own = DUCKDB.parse(sql)
        assert facts(parse(sql, "duckdb", own.vocabulary)) == facts(own), path.name


@pytest.mark.parametrize(
    ("dialect", "sql", "columns"),
    [
        ("trino", "SELECT a, count(*) FROM t WHERE b GROUP BY 1", "a b"),
        ("trino", "SELECT date_trunc(unit, day) FROM t", "day unit"),  # sqlglot makes it a setting
        ("trino", "SELECT transform(l, x -> x + k) FROM t", "k l x"),
        ("snowflake", "SELECT listagg(s) WITHIN GROUP (ORDER BY n) FROM t", "n s"),
        ("snowflake", "SELECT hash(*) FROM t", None),
        ("snowflake", "SELECT $1 FROM t", None),
        ("snowflake", "SELECT identifier('a') FROM t", None),
        ("snowflake", "SELECT count(* ILIKE 'a%') FROM t", None),
        ("databricks", "SELECT count(DISTINCT *) FROM t", None),
        ("bigquery", "SELECT to_json_string(t) FROM t", None),
        ("databricks", "SELECT a FROM t NATURAL JOIN u", None),
    ],
)
def test_columns_read_on_a_server(dialect, sql, columns):
    read = dialect_named(dialect).analyze(sql).tables[0].columns_read(None)
    assert read == (columns and frozenset(columns.split()))


def is_unknown(query):
    is_opaque = any(finding.hazard is Hazard.OPAQUE for finding in query.findings)
    return is_opaque and all(table.columns_read(frozenset()) is None for table in query.tables)


def test_syntax_that_sqlglots_lowering_does_not_know_may_read_anything():
    sql = "SELECT a FROM t START WITH b IN (SELECT c FROM u) CONNECT BY b = PRIOR a"
    query = dialect_named("snowflake").analyze(sql)
    assert is_unknown(query) and [table.parts for table in query.tables] == [("t",), ("u",)]


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ('"where_clause"', '"new_clause": "x", "where_clause"'),
        ('"join_type":"INNER"', '"join_type": "NEW"'),
        ('"null_order"', '"new_flag": true, "null_order"'),
        ('"COMPARE_EQUAL"', '"COMPARE_NEW"'),
        ('"class":"COMPARISON"', '"class": "NEW"'),
        ('"ORDER_MODIFIER"', '"NEW_MODIFIER"'),
        ('"type":"JOIN"', '"type": "NEW"'),
        ('"STANDARD_HANDLING"', '"NEW_HANDLING"'),
    ],
)
def test_what_a_newer_duckdb_adds_may_read_anything(known, new):
    sql = "SELECT a FROM t JOIN u ON b = (SELECT c FROM v) ORDER BY d"
    [serialized] = serialize_all([sql])
    assert known in serialized
    query = analysis.query_of(analysis.parse(sql, serialized.replace(known, new)))
    assert is_unknown(query) and sorted(table.parts[0] for table in query.tables) == [*"tuv"]
    assert query.shape != DUCKDB.analyze(sql).shape


def test_no_node_can_gain_a_field_unnoticed():
    sql = """WITH c AS (SELECT 1::INT AS a)
        SELECT * REPLACE (list(a ORDER BY b) AS a) RENAME (b AS d), (FROM c) FROM (FROM s.t)"""
    parsed, shape = json.loads(serialize_all([sql])[0]), DUCKDB.analyze(sql).shape
    nodes = [parsed["statements"][0]["node"]]
    for node in nodes:
        nodes += children(node)
        node["new"] = "x"
        assert analysis.query_of(analysis.parse(sql, json.dumps(parsed))).shape != shape, node
        del node["new"]


def test_order_by_all_in_a_call_reads_every_column():
    assert DUCKDB.analyze("SELECT list(a ORDER BY ALL) FROM t").tables[0].columns_read(None) is None
    assert DUCKDB.analyze("SELECT a FROM t ORDER BY ALL").tables[0].columns_read(None) == {"a"}


@pytest.mark.parametrize(
    "value",
    ["unnamed_subquery", "unnamed_subquery.a", "unnamed_subquery.*", "unnamed_subquery.to_json()"],
)
def test_a_subquery_is_followed_under_the_name_that_duckdb_makes_up(value):
    sql = f"SELECT {value} FROM (SELECT secret AS a FROM t)"
    [output] = DUCKDB.analyze(sql).outputs
    assert "secret" in {origin.column for origin in output.reveals or output.origins}
    assert prune(sql, frozenset("x"), DUCKDB).sql == sql


def test_pruning_keeps_the_single_row_of_an_aggregate_that_is_not_pure():
    pruned = prune("SELECT 1 AS a, approx_quantile(b, 0.5) AS q FROM t", frozenset("a"), DUCKDB)
    assert pruned.sql == "SELECT 1 AS a, count(*) FROM t"


def test_the_rows_that_a_limit_keeps_can_be_sorted_again():
    query = DUCKDB.analyze("(SELECT a FROM t ORDER BY b LIMIT 3) ORDER BY c")
    assert not query.findings and query.tables[0].columns_read(None) == {*"abc"}
    assert query.shape != DUCKDB.analyze("(SELECT a FROM t ORDER BY b LIMIT 3) ORDER BY a").shape
    [finding] = DUCKDB.analyze("(SELECT a FROM t LIMIT 3) ORDER BY a").findings
    assert finding.hazard is Hazard.IMPURE


def test_a_field_that_a_newer_duckdb_adds_and_leaves_empty_changes_no_key():
    sql = "SELECT a FROM t"
    newer = json.loads(serialize_all([sql])[0], object_hook=lambda node: node | {"new": None})
    assert analysis.query_of(analysis.parse(sql, json.dumps(newer))) == DUCKDB.analyze(sql)


def test_keys_stay_as_they_are_stored():
    """Renaming a class or a field of the tree makes every model of every user build once."""
    shapes = [DUCKDB.analyze(path.read_text()).shape[:2] for path in TPCH]
    assert "".join(shapes) == "af998b0a58f946a8947dbd19b4f9e49da2a0ff211a15"


# Each fills the hole in a way of its own, with another result or another name for a column.
DIFFERENT = {
    "SELECT {} FROM t": """
        a | A | t.a | a AS A | a + 1 | a+1.0 | "+"(a, 1) | 'a' | 'A' | '' | NULL | 0 | false | #1
        #2
        * | t.* | * EXCLUDE a | * EXCLUDE t.a | * REPLACE (1 AS a) | * RENAME (a AS b) | COLUMNS(*)
        a::INT | TRY_CAST(a AS INT) | a::DECIMAL(9, 1) | a::DECIMAL(9, 2) | a::mood | a::Mood
        a::STRUCT(x INT) AS s | a::STRUCT(X INT) AS s | {'x': 1} AS s | {'X': 1} AS s | DISTINCT a
        DISTINCT ON (a) a | f(a) | s.f(a) | f(x := a) | f(DISTINCT a) | f(a ORDER BY a) | l[1:]
        l[:1]
        f(a ORDER BY a DESC) | f(a ORDER BY a NULLS FIRST) | f(a) FILTER (a) | f(a) OVER ()
        f(a) OVER (PARTITION BY a) | f(a) OVER (ORDER BY a) | f(a IGNORE NULLS) OVER ()
        f(a) OVER (ROWS 1 PRECEDING) | f(a) OVER (RANGE 1 PRECEDING) | a > ANY (FROM u)
        a < ANY (FROM u)
        (FROM u) | (FROM U) | EXISTS (FROM u) | extract(YEAR FROM a) | date_part('year', a)
    """,
    "SELECT 1 FROM t {}": """
        JOIN u ON a | LEFT JOIN u ON a | FULL JOIN u ON a | SEMI JOIN u ON a | ASOF JOIN u ON a
        JOIN u USING (a) | NATURAL JOIN u | POSITIONAL JOIN u | , u | , 'u.csv' | , 'U.csv' | x
        x (a)
        WHERE a | HAVING a | QUALIFY a | GROUP BY a | GROUP BY ALL | GROUP BY ()
        GROUP BY ROLLUP (a)
        ORDER BY a | ORDER BY ALL | LIMIT 1 | LIMIT 1% | OFFSET 1 | USING SAMPLE 1 | USING SAMPLE 1%
        UNION FROM u | UNION ALL FROM u | UNION BY NAME FROM u | EXCEPT FROM u | INTERSECT FROM u
        , range(1) | , range(1) WITH ORDINALITY | UNPIVOT (v FOR n IN (a))
        UNPIVOT INCLUDE NULLS (v FOR n IN (a)) | UNPIVOT (n FOR v IN (a))
        PIVOT (f(a) FOR b IN (x)) | PIVOT (f(a) FOR b IN (X)) | PIVOT (f(a) FOR b IN (x AS y))
    """,
}


@pytest.mark.parametrize("template", DIFFERENT)
def test_queries_that_differ_have_different_keys(template):
    seen = {}
    for filling in re.split(r" \| |\s*\n\s*", DIFFERENT[template].strip()):
        shape = DUCKDB.analyze(template.replace("{}", filling)).shape
        assert seen.setdefault(shape, filling) == filling


def test_style_changes_no_key():
    plain = "SELECT upper(s), extract(year FROM d)::my_type AS y FROM s.t WHERE d <> current_date"
    styled = """select UPPER( s ), /* why */ CAST(EXTRACT(YEAR from d) as MY_TYPE) y,
        from dev.T where (d != CURRENT_DATE);"""
    assert DUCKDB.analyze(styled).shape == DUCKDB.analyze(plain).shape
