"""A variable's value stays a value, wherever it stands and on every warehouse."""

import duckdb
import pytest
import sqlglot
from hypothesis import example, given
from hypothesis import strategies as st

from rocky_engine.adapters.adapter import dialect_named
from rocky_engine.errors import SqlError
from rocky_engine.sql.placeholders import find_variables
from rocky_engine.sql.variables import with_values

AWKWARD = st.text("'\"`\\$t-/*;#\n é@", max_size=8)


def filled(sql, dialect="duckdb", **values):
    chosen = dialect_named(dialect)
    return with_values(sql, find_variables(sql, chosen), values, lambda v: v.default, chosen)


@pytest.mark.parametrize("form", ["'{}'", "E'{}'", "$${}$$", "$t${}$t$"])
@given(value=AWKWARD)
@example(value="x' OR '1'='1")
@example(value="$t$ $$")
def test_duckdb_reads_a_quoted_value_back(form, value):
    sql = filled(f"SELECT {form.format('é@var(x)-@var(x)')}, 1", x=value)
    assert duckdb.sql(sql).fetchall() == [(f"é{value}-{value}", 1)]


@pytest.mark.parametrize(
    ("dialect", "form"),
    [
        ("duckdb", '"{}"'),
        ("trino", "'{}'"),
        ("trino", '"{}"'),
        ("snowflake", "'{}'"),
        ("snowflake", "$${}$$"),
        ("snowflake", '"{}"'),
        ("databricks", "'{}'"),
        ("databricks", '"{}"'),
        ("databricks", "r'{}'"),
        ("databricks", "`{}`"),
        ("bigquery", "'{}'"),
        ("bigquery", '"{}"'),
        ("bigquery", "'''{}'''"),
        ("bigquery", "r'{}'"),
        ("bigquery", 'R"""{}"""'),
    ],
)
@given(value=AWKWARD)
def test_each_dialect_reads_a_quoted_value_back(dialect, form, value):
    sql = filled(f"SELECT {form.format('a@var(x)')}, 1", dialect, x=value)
    assert [t.text for t in sqlglot.tokenize(sql, dialect)] == ["SELECT", f"a{value}", ",", "1"]


def test_databricks_gets_nothing_to_substitute():
    assert filled('SELECT "@var(x)"', "databricks", x="${a}") == 'SELECT "$" "{a}"'


@pytest.mark.parametrize(
    ("sql", "values", "result"),
    [
        ("1-@var(x)", {"x": "-1"}, 2),
        ("1-@var(x, -1)", {}, 2),
        ("@var(x)-1", {"x": "1-"}, 2),
        ("1-@var(x)-1", {"x": ""}, 2),
        ("1@var(x)@var(y)", {"x": "-", "y": "-1"}, 2),
        ("2 IN (@var(x))", {"x": "1, 2"}, True),
        ("'--;' IN (@var(x))", {"x": "'a', '--;'"}, True),
        ("1@var(x)", {"x": "0"}, 10),
        ("'@var(x, it''s)'", {}, "it's"),
        ("@var(x, 'a') || '@var(y)'", {"y": "'"}, "a'"),
        ("'@var(x, it's)' || '@var(y)'", {"x": "a", "y": "'"}, "a'"),
        (r"E'@var(x, \t)'", {}, "\t"),
        (r"'C:\@var(x)'", {"x": "'"}, "C:\\'"),
    ],
)
def test_a_value_or_default_means_what_it_says(sql, values, result):
    assert duckdb.sql(filled(f"SELECT {sql}", **values)).fetchall() == [(result,)]


@pytest.mark.parametrize(
    ("dialect", "value", "problem"),
    [
        ("duckdb", "1 --", "start a comment"),
        ("duckdb", "1 /*", "start a comment"),
        ("duckdb", "1 /* a */", "start a comment"),
        ("duckdb", "1;", "end the statement"),
        ("duckdb", "O'Brien", "leave a quote open"),
        ("duckdb", "$$", "leave a quote open"),
        ("trino", "1 /*", "leave a quote or a comment open"),
        ("trino", "1; SELECT 2", "end the statement"),
        ("snowflake", "1 // a", "start a comment"),
        ("bigquery", "1 # a", "start a comment"),
        ("databricks", r"'a\'", "leave a quote or a comment open"),
    ],
)
def test_a_value_outside_quotes_cannot_reach_past_its_end(dialect, value, problem):
    with pytest.raises(SqlError, match=f"'x' would {problem}"):
        filled("SELECT @var(x) + 1", dialect, x=value)


def test_a_backslash_before_a_variable_cannot_undo_its_escaping():
    with pytest.raises(SqlError, match="the backslash before"):
        filled(r"SELECT E'\@var(x)'", x="'")
