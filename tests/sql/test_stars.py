"""A `*` that only hands columns on reads no more than its readers name."""

import os
import random

import duckdb
import pytest

from rocky_engine.sql.analysis import analyze

STAGING = (
    "WITH source AS (SELECT * FROM t), renamed AS (SELECT a AS key, b FROM source WHERE c > 0) "
    "SELECT * FROM renamed"
)


def read(sql, wanted=None):
    return analyze(sql).tables[0].columns_read(wanted and frozenset(wanted))


def of_table(columns):
    return columns if columns is None else "".join(sorted(columns & {*"abcd"}))


@pytest.mark.parametrize(
    ("sql", "wanted", "columns"),
    [
        (STAGING, None, "abc"),
        (STAGING, ["key"], "ac"),
        ("SELECT * FROM t", None, None),
        ("SELECT * FROM t WHERE d", ["a"], "ad"),
        ("SELECT * FROM t, t AS u", ["a_1"], "a"),
        ("SELECT * REPLACE (b AS a) FROM t", ["a"], "ab"),
        ("SELECT * RENAME (b AS x) FROM t", ["x"], "b"),
        ("SELECT count(*) FROM (SELECT * FROM t)", None, ""),
        ("SELECT a FROM (SELECT DISTINCT * FROM t)", None, None),
        ("SELECT a FROM (SELECT * FROM t ORDER BY 2 LIMIT 1)", None, None),
        ("SELECT x FROM (SELECT * FROM t) AS s(x)", None, None),
        ("SELECT s FROM (SELECT * FROM t) AS s", None, None),
        ("SELECT s FROM (SELECT * FROM (SELECT * FROM t)) AS s", None, None),
        ("SELECT a FROM (SELECT * FROM t UNION ALL SELECT * FROM u)", None, None),
        ("SELECT * FROM (SELECT * FROM t) NATURAL JOIN u", ["a"], None),
    ],
)
def test_columns_read(sql, wanted, columns):
    assert of_table(read(sql, wanted)) == columns


LAYERS = (
    *["SELECT * FROM {p}"] * 3,
    "SELECT {p}.* FROM {p} JOIN u USING ({x})",
    "SELECT * FROM {p} JOIN u ON {p}.{x} = u.{y}",
    "SELECT * FROM {p} NATURAL JOIN u",
    "SELECT * FROM u WHERE {x} IN (SELECT {y} FROM {p})",
    "SELECT * FROM u WHERE EXISTS (SELECT * FROM {p} WHERE {p}.{x} = u.{y})",
    "SELECT * FROM {p} WHERE {x} > 0",
    "SELECT * EXCLUDE ({x}) FROM {p}",
    "SELECT * REPLACE ({x} + 1 AS {y}) FROM {p}",
    "SELECT * RENAME ({x} AS z) FROM {p}",
    "SELECT *, {x} + 1 AS z FROM {p}",
    "SELECT {x} + 1 AS {y}, * FROM {p}",
    "SELECT {x} AS {y}, {y} AS {x}, {z} FROM {p}",
    "SELECT {x} AS z, z + {y} AS {z} FROM {p}",
    "SELECT {x}, sum({y}) AS {z} FROM {p} GROUP BY 1",
    "SELECT {x}, {y}, max({z}) AS z FROM {p} GROUP BY ALL",
    "SELECT *, count(*) AS z FROM {p} GROUP BY ALL",
    "SELECT *, rank() OVER (ORDER BY {x}) AS z FROM {p}",
    "SELECT * FROM {p} QUALIFY rank() OVER (ORDER BY {x}) = 1",
    "SELECT *, unnest(range({x})) AS z FROM {p}",
    "SELECT DISTINCT * FROM {p}",
    "SELECT DISTINCT {x}, {y} FROM {p}",
    "SELECT * FROM {p} ORDER BY ALL LIMIT 3",
    "SELECT {x}, {y} FROM {p} UNION ALL SELECT {z}, {x} FROM {p}",
    "SELECT {x}, {y} FROM {p} UNION SELECT {z}, {x} FROM {p}",
    "SELECT {x}, {y} FROM u UNION ALL SELECT * FROM (SELECT {z}, {x} FROM {p})",
    "SELECT * FROM u UNION ALL SELECT * FROM {p}",
    "SELECT * FROM u UNION ALL BY NAME SELECT * FROM {p}",
    "SELECT * FROM {p} AS s({x}, {y})",
    "SELECT #2 AS {x}, {y} FROM {p}",
    "SELECT {x}, hash({p}) % 5 AS {y} FROM {p}",
    "SELECT {x}, greatest(*COLUMNS(*)) AS z FROM {p}",
    "SELECT s.*, {z} FROM (SELECT {{'z': {x}, '{y}': {y}}} AS s, * FROM {p})",
    "SELECT l.* FROM {p}, LATERAL (SELECT {p}.*) AS l",
    "SELECT {x}, (SELECT max({y}) FROM {p}) AS z FROM u",
    "SELECT {x}_1 AS z, {y} FROM {p}",
)


def test_a_column_that_is_not_read_changes_no_result():
    chance = random.Random(int(os.environ.get("STARS_SEED", 1)))
    connection, narrowed = duckdb.connect(config={"threads": 1}), 0
    rows = "SELECT " + ", ".join(f"CAST(hash(i, '{c}', {{0}}) % 3 AS INT) AS {c}" for c in "abcd")
    for number, table in enumerate(("original", "other", "u")):
        connection.execute(f"CREATE TABLE {table} AS {rows.format(number)}, i FROM range(9) r(i)")
    connection.execute("ALTER TABLE u DROP i")

    def result(sql, wanted, changed):
        columns = ", ".join(f"{'other' if c in changed else 'original'}.{c}" for c in "abcd")
        view = f"CREATE OR REPLACE VIEW t AS SELECT {columns} FROM original JOIN other USING (i)"
        picked = ", ".join(f'"{name}"' for name in wanted or ()) or "*"
        return connection.execute(f"{view}; SELECT {picked} FROM ({sql}) ORDER BY ALL").fetchall()

    for _ in range(int(os.environ.get("STARS_ROUNDS", 400))):
        layers = ["SELECT * FROM t"]
        for number in range(chance.randint(1, 3)):
            x, y, z = chance.sample("abcdabcz", 3)
            layers.append(chance.choice(LAYERS).format(p=f"p{number}", x=x, y=y, z=z))
        ctes = ", ".join(f"p{number} AS ({sql})" for number, sql in enumerate(layers[:-1]))
        sql = f"WITH {ctes} {layers[-1]}"
        try:
            result("SELECT 1", None, "")
            names = [row[0] for row in connection.execute(f"DESCRIBE FROM ({sql})").fetchall()]
            wanted = chance.choice([None, *([name] for name in names)])
            expected = result(sql, wanted, "")
        except duckdb.Error:
            continue
        columns = read(sql, wanted)
        if unread := {*"abcd"} - ({*"abcd"} if columns is None else columns):
            narrowed += 1
            assert result(sql, wanted, unread) == expected, (sql, wanted, columns)
    assert narrowed > 40
