"""Late rows never hide that an input lost one, and late rows that hide nothing are applied."""

import os

import pytest

from rocky_engine.gate.slices.losses import has_subset
from tests.slices.test_late_rows import BY_DAY, DAYS, KEYED, KEYLESS, LATEST, assert_right, warned

# Sixty rows a day, from 1 to 5 January. The ids rise, and neither `code` nor `ts` follows them.
ROWS = """
    SELECT i AS id, md5(i::VARCHAR) AS code, i AS amount,
        TIMESTAMP '2026-01-01' + to_days({day}) + to_seconds(i * 7919 % 86399) AS ts
    FROM range({first}, {end}) AS r(i)
"""
DAY_2 = "ts >= '2026-01-02' AND ts < '2026-01-03'"
TOTALS = "SELECT ts::DATE AS ts, sum(amount) AS amount FROM {} GROUP BY ALL"
SOURCES = {
    "times": "ts, amount",
    "dates": "ts::DATE AS ts, amount",
    "ids": "id, ts::DATE AS ts, amount",
    "codes": "code, ts::DATE AS ts, amount",
}


def rows(columns, first=0, end=300, day="i // 60"):
    return f"SELECT {columns} FROM ({ROWS.format(first=first, end=end, day=day)})"


def build(project, sources):
    """Give each source a table of totals, and one that copies its rows by partition."""
    project.sql("CREATE SCHEMA raw")
    for name, columns in sources.items():
        project.sql(f"CREATE TABLE raw.{name} AS {rows(columns)}")
        project.model(f"{name}_totals", TOTALS.format(f"raw.{name}"), KEYLESS)
        copy = f"SELECT ts, amount FROM raw.{name} WHERE ts >= @start_date AND ts < @end_date"
        project.model(f"{name}_days", copy, BY_DAY + "batch_size = 9999\n")
    project.run(*DAYS)


def add_late(project, sources, count):
    for name, columns in sources.items():
        project.sql(f"INSERT INTO raw.{name} {rows(columns, 1500, 1500 + count, '1')}")


def total(project, table):
    return project.sql(f"SELECT sum(amount) FROM {table} WHERE {DAY_2}")[0][0]


@pytest.mark.parametrize("late", [1, 2, 50])
def test_a_purge_is_found_behind_any_number_of_late_rows(project, late):
    # With no id, one row in the place of another with its time is a correction.
    sources = {name: SOURCES[name] for name in SOURCES if late > 1 or name != "dates"}
    build(project, sources)
    before = {name: project.rows(f"{name}_days") for name in sources}
    totals = {name: project.rows(f"{name}_totals") for name in sources}
    for name in sources:
        project.sql(f"DELETE FROM raw.{name} WHERE rowid = 70")
    add_late(project, sources, late)
    assert {f"{name}_totals" for name in sources} <= warned(project.run())
    for name in sources:
        assert project.rows(f"{name}_totals") == totals[name], name
        after = project.rows(f"{name}_days")
        assert all(after.count(row) >= before[name].count(row) for row in before[name]), name


def test_many_late_rows_reach_the_totals_with_a_correction_beside_them(project):
    build(project, SOURCES)
    for name in SOURCES.keys() - {"dates"}:
        project.sql(f"UPDATE raw.{name} SET amount = -1 WHERE rowid = 70")
    add_late(project, SOURCES, 50)
    assert not warned(project.run())
    for name in SOURCES:
        assert_right(project, f"{name}_totals")
        assert total(project, f"{name}_days") == total(project, f"raw.{name}")


def test_in_a_shuffled_source_a_column_shows_the_late_rows_or_they_are_reported(project):
    loaded = "code, ts, amount, TIMESTAMP '2026-02-01' + to_days(id // 1000) AS loaded_at"
    sources = {"ids": SOURCES["ids"], "loaded": loaded, "codes": SOURCES["codes"]}
    build(project, sources)
    before = total(project, "codes_totals")
    add_late(project, sources, 50)
    for name in sources:
        project.sql(f"CREATE OR REPLACE TABLE raw.{name} AS FROM raw.{name} AS t ORDER BY hash(t)")
    assert warned(project.run()) == {"codes_totals"}
    assert_right(project, "ids_totals", "loaded_totals")
    assert total(project, "codes_totals") == before
    assert total(project, "codes_days") == total(project, "raw.codes")


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_late_file_is_applied_unless_another_has_gone(project, kind):
    def export(name, first, end, day, modified):
        path = project.root / f"{name}.{kind}"
        project.sql(f"COPY ({rows('ts::DATE AS ts, 10 AS amount', first, end, day)}) TO '{path}'")
        os.utime(path, (modified, modified))

    export("z", 0, 300, "i // 60", 1)
    project.model("totals", TOTALS.format(f"read_{kind}('*.{kind}')"), KEYLESS)
    project.run()
    export("m", 1000, 1050, "1", 2)
    assert not warned(project.run())
    assert total(project, "totals") == 1100
    (project.root / f"m.{kind}").unlink()
    project.sql(
        f"COPY (SELECT DATE '2026-01-02' AS ts, 1 AS amount FROM range(90)) "
        f"TO '{project.root}/a.{kind}'"
    )
    assert warned(project.run()) == {"totals"}
    assert total(project, "totals") == 1100


@pytest.mark.parametrize("new", [1, 40])
def test_new_rows_of_a_dimension_do_not_hide_one_that_has_gone(project, new):
    project.sql(f"CREATE SCHEMA raw; CREATE TABLE raw.events AS {rows('*')}")
    project.sql("CREATE TABLE raw.labels AS SELECT code, 'old' AS label FROM raw.events")
    project.model(
        "a", "SELECT id, ts, label FROM raw.events LEFT JOIN raw.labels USING (code)", KEYED
    )
    project.run()
    more = "INSERT INTO raw.labels SELECT '{}' || i, 'old' FROM range({}) AS r(i)"
    project.sql(f"UPDATE raw.labels SET label = 'new' WHERE rowid = 5; {more.format('a', new)}")
    assert not warned(project.run())
    project.sql(f"DELETE FROM raw.labels WHERE rowid = 70; {more.format('b', new)}")
    assert warned(project.run()) == {"a"}
    assert project.rows("a WHERE id IN (5, 70)", "id, label") == [(5, "new"), (70, "old")]


def test_a_late_row_beside_an_older_version_does_not_bring_that_back(project):
    project.sql(f"CREATE SCHEMA raw; CREATE TABLE raw.events AS {rows('*')}")
    project.sql("INSERT INTO raw.events VALUES (70, 'newer', 99, '2026-01-04')")
    project.model("latest", LATEST, KEYED)
    project.run()
    project.sql("DELETE FROM raw.events WHERE code = 'newer'")
    add_late(project, {"events": "*"}, 1)
    project.run()
    assert project.rows("latest WHERE id IN (70, 1500)", "id, amount") == [(70, 99), (1500, 1500)]


def test_no_row_counts_twice_towards_the_earlier_total():
    assert has_subset([1, 1, 5, 20, 40, 80, 160], 3, 7)
    assert not has_subset([1, 10, 5, 20, 40, 80, 160], 3, 7)
