"""Input at each stated limit works, and input past it is refused by name."""

from datetime import datetime, timedelta

import pytest

from rocky_engine.adapters.adapter import dialect_named
from rocky_engine.adapters.facts import CatalogRelation, Interval, Stamp
from rocky_engine.errors import ProjectError, RunRefused, SqlError
from rocky_engine.loaders import files
from rocky_engine.model.partitions import Grain, Partition
from rocky_engine.model.strategy import TimeInterval
from rocky_engine.sql.nesting import LONG_SQL
from rocky_engine.strategies.partitioning import MAX_PARTITIONS, WantedPartitions, choose
from tests.strategies.seeds.support import write_seed

NOW = datetime(2026, 1, 1)


@pytest.mark.parametrize(
    "name",
    [
        "rocky.toml",
        "models/a.sql",
        "models/a.toml",
        "models/_defaults.toml",
        "models/a.contract.toml",
        "seeds/items.toml",
    ],
)
def test_a_file_past_the_limit(project, name):
    project.model("a", "SELECT 1")
    write_seed(project, "id\n1\n")
    project.write(name, " " * (files.MAX_FILE_BYTES + 1))
    answer = project.command("seed" if name.startswith("seeds") else "run")
    assert answer.code == 1
    assert name in answer.stderr
    assert "larger than 10 MB" in answer.stderr


def test_a_file_at_the_limit(project):
    project.model("a", "SELECT 1", "\n".ljust(files.MAX_FILE_BYTES - 1, "#") + "\n")
    project.run()


def test_nested_toml():
    assert files.parse_toml("x = " + "[" * 100 + "]" * 100, "a.toml")
    for text in ("x = " + "[" * 101 + "]" * 101, "x = " + "[" * 50_000, "x" + ".x" * 101 + " = 1"):
        with pytest.raises(ProjectError, match="more than 100 levels"):
            files.parse_toml(text, "a.toml")
    with pytest.raises(ProjectError, match="too many digits"):
        files.parse_toml("x = " + "9" * 5000, "a.toml")


@pytest.mark.parametrize(
    ("dialect", "opening", "closing", "works", "limit"),
    [
        ("duckdb", "abs(", ")", 990, 1000),
        ("duckdb", "1 + ", "", 990, 1000),
        ("trino", "abs(", ")", 200, 200),
        ("trino", "ARRAY[", "]", 10, 10),
    ],
)
def test_nested_sql(dialect, opening, closing, works, limit):
    analyze = dialect_named(dialect).analyze
    analyze(f"SELECT {opening * works}1{closing * works}")
    with pytest.raises(SqlError, match=f"nested too deeply: more than {limit:,} levels"):
        analyze(f"SELECT {opening * (limit + 1)}1{closing * (limit + 1)}")


@pytest.mark.parametrize("dialect", ["duckdb", "trino"])
@pytest.mark.parametrize(
    ("opening", "count"),
    [("(", 1001), ("(", LONG_SQL), ("CASE WHEN x THEN ", 1001), ("1+", LONG_SQL)],
)
def test_nesting_is_refused_before_a_parser_finds_that_it_never_ends(dialect, opening, count):
    with pytest.raises(SqlError, match="nested too deeply"):
        dialect_named(dialect).analyze(f"SELECT {opening * count}")


def test_brackets_left_open_in_a_model_or_a_check(project):
    brackets = "(" * 3000
    project.model("a", f"SELECT {brackets}1")
    assert "a.sql:1: model a: the SQL is nested too deeply" in project.command("compile").stderr
    project.model(
        "a", "SELECT 1 AS x", f'[[tests]]\ntype = "expression"\nexpression = "{brackets}x"'
    )
    assert "nested too deeply" in project.command("compile").stderr


@pytest.mark.parametrize("dialect", ["duckdb", "trino"])
@pytest.mark.parametrize(
    "value",
    [
        "'" + "(" * LONG_SQL + "'",
        "1 /* " + "(" * LONG_SQL + " */",
        "+".join(["(" + "1+" * 99 + "1)"] * 260),
        ", ".join(["t.case AS case"] * 1100),
    ],
    ids=["string", "comment", "grouped sum", "columns named case"],
)
def test_long_sql_that_is_not_deep(dialect, value):
    [table] = dialect_named(dialect).analyze(f"SELECT {value} FROM t").tables
    assert table.parts == ("t",)


@pytest.mark.parametrize(("dialect", "count"), [("duckdb", 1100), ("trino", 1900)])
def test_a_long_chain_of_conditions(dialect, count):
    dialect_named(dialect).analyze("SELECT 1 FROM t WHERE " + " OR ".join(["x"] * count))


def test_a_seed_that_is_too_wide_or_has_too_long_a_row(project):
    write_seed(project, "id" + "," * 2000 + "\n1\n", file="wide.csv")
    write_seed(project, 'id,"' + "," * 2000 + '"\n1,2\n', file="quoted.csv")
    write_seed(project, "id,note\n1," + "x" * 16_100_000 + "\n", file="long.csv")
    errors = {table["name"]: table.get("error") for table in project.command("seed").json["tables"]}
    assert "more than 2,000 columns" in errors["wide"]
    assert "long.csv:2: this row is longer than 16 MB" in errors["long"]
    assert errors["quoted"] is None


def hours_ago(count):
    return Partition.at(NOW - timedelta(hours=count), Grain.HOUR)


def chosen(wanted, built=(), full_refresh=False):
    hourly = TimeInterval(
        type="time_interval", time_column="t", granularity="hour", first_partition="2000"
    )
    table = CatalogRelation("table", Stamp("id", "a", "logic", tuple(built)))
    return choose(hourly, wanted, table, full_refresh, NOW)


def test_as_many_partitions_as_the_limit():
    assert (
        len(chosen(WantedPartitions(hours_ago(MAX_PARTITIONS - 1), hours_ago(0)))) == MAX_PARTITIONS
    )


@pytest.mark.parametrize(
    ("wanted", "full_refresh", "hint"),
    [
        (WantedPartitions(hours_ago(MAX_PARTITIONS), hours_ago(0)), False, "a shorter range"),
        (
            WantedPartitions(hours_ago(MAX_PARTITIONS - 1), hours_ago(0), lookback=1),
            False,
            "the lookback",
        ),
        (WantedPartitions(missing=True), False, "move first_partition"),
        (WantedPartitions(), True, "move first_partition"),
        (WantedPartitions(latest=True), True, "leave out --full-refresh"),
    ],
)
def test_more_partitions_than_the_limit(wanted, full_refresh, hint):
    built = [Interval(datetime(2000, 1, 1), NOW)] if full_refresh else []
    with pytest.raises(RunRefused, match="more than 100,000 partitions") as refusal:
        chosen(wanted, built, full_refresh)
    assert hint in refusal.value.hint


def test_missing_counts_only_the_partitions_that_are_missing():
    gap = hours_ago(5)
    built = [Interval(datetime(2000, 1, 1), gap.start), Interval(gap.end, NOW)]
    assert chosen(WantedPartitions(missing=True), built) == [gap, hours_ago(0)]
