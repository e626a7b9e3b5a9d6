"""The same rows give the same files, and every reader gets those rows back."""

import time
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
from blake3 import blake3
from deltalake import DeltaTable, write_deltalake

from rocky_engine.adapters.delta.extra import LakeError
from rocky_engine.adapters.delta.table import LakeTable, output_of
from rocky_engine.adapters.delta.view import publish
from rocky_engine.adapters.facts import Stamp
from rocky_engine.sql.names import TableName
from tests.adapters.delta.support import delta_rows, files_in, live_files

VIEW = TableName("memory", "main", "shown")


@pytest.fixture
def table(tmp_path):
    return LakeTable(tmp_path / "t")


def write(session, table, query, partition_columns=(), **options):
    snapshot = table.rewrite(session, query, partition_columns, "b1", **options)
    publish(session, VIEW, None, snapshot, Stamp("b1", "m", "logic"))
    return snapshot


def as_text(session, query):
    return sorted(session.execute(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ({query})"), key=str)


def test_files_do_not_depend_on_input_order_or_threads(session, table):
    rows = (
        "SELECT i % 3 AS p, md5(CAST(i % 5000 AS VARCHAR)) AS s, i / 7 AS x FROM range(150000) t(i)"
    )
    session.execute("SET threads = 1")
    first = write(session, table, rows, ["p"])
    session.execute("SET threads = 4")

    assert output_of(session, f"{rows} ORDER BY hash(i)", ["p"]).hash == first.output_hash
    assert output_of(session, f"{rows} WHERE i > 0", ["p"]).hash != first.output_hash
    for path in live_files(table.folder):
        assert Path(path).stem == blake3((table.folder / path).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    "shape",
    ["{}", "CAST({} AS FLOAT)", "[[{}]]", "{{'a b': {}, 'n': 1}}", "MAP {{'k': [{}]}}"],
)
def test_zeros_keep_their_signs_in_any_order_and_all_nans_are_one(session, table, shape):
    def rows(*values):
        listed = ", ".join(f"CAST({value} AS DOUBLE)" for value in values)
        return f"SELECT {shape.format('v')} AS x FROM unnest([{listed}]) t(v), range(3)"

    query = rows("'0.0'", "'-0.0'", "'nan'", "NULL", "'inf'")
    built = write(session, table, query)

    other = rows("'inf'", "'-nan'", "NULL", "'-0.0'", "'0.0'")
    assert output_of(session, other, ()).hash == built.output_hash
    assert as_text(session, "FROM shown") == as_text(session, query)
    unsigned = rows("'0.0'", "'0.0'", "'nan'", "NULL", "'inf'")
    assert output_of(session, unsigned, ()).hash != built.output_hash


def test_a_collation_decides_no_order_but_stays_on_the_column(session, table):
    query = "SELECT s COLLATE NOCASE.NOACCENT AS s, 1 AS n FROM unnest({}) t(s)"
    built = write(session, table, query.format(["a", "A", "á", "b"]), ["s"])

    assert output_of(session, query.format(["b", "á", "A", "a"]), ["s"]).hash == built.output_hash
    assert delta_rows(table.folder, "s") == [("A",), ("a",), ("b",), ("á",)]
    assert session.execute("SELECT count(*) FROM shown WHERE s = 'A'") == [(3,)]


def test_collated_columns_give_the_same_files_every_time(session):
    query = "SELECT " + ", ".join(f"'a' COLLATE NOCASE AS c{n}" for n in range(20))
    assert output_of(session, query, ()) == output_of(session, query, ())


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_vacuum_spares_a_file_that_came_back_and_counts_each_once(session, table, checkpoint):
    for value in (1, 2, 1, 3, 2):
        write(session, table, f"SELECT {value} AS x")
    if checkpoint:
        DeltaTable(table.folder).create_checkpoint()

    assert [len(table.vacuum(0)), len(table.vacuum(0))] == [2, 0]
    assert delta_rows(table.folder) == session.execute("FROM shown") == [(2,)]


def test_retention_counts_from_the_last_time_that_a_file_was_live(session, table, monkeypatch):
    with monkeypatch.context() as patch:
        a_month_ago = SimpleNamespace(time=lambda: time.time() - 30 * 86400)
        patch.setattr("rocky_engine.adapters.delta.log.time", a_month_ago)
        for value in (1, 2, 1):
            until_now = write(session, table, f"SELECT {value} AS x, 'a' AS p", ["p"])
    write(session, table, "SELECT 3 AS x, 'a' AS p", ["p"])

    assert len(table.vacuum(168)) == 1
    assert until_now.damage() is None


def test_every_type_reads_back_as_the_query_gave_it(session, table):
    session.execute("CREATE TYPE mood AS ENUM ('z', 'it''s')")
    values = """
        true, 1::TINYINT, 255::UTINYINT, 65535::USMALLINT, 4294967295::UINTEGER,
        18446744073709551615::UBIGINT, sum(9223372036854775807), 7::UHUGEINT, 1.50, 1.5::FLOAT,
        12345678901234567890.123, 'é', ''::VARCHAR, '\\x00\\xFF'::BLOB, DATE '0001-01-01',
        TIMESTAMP '2026-01-01 00:00:00.000001', '2026-01-01'::TIMESTAMP_S,
        TIMESTAMPTZ '2026-01-01 03:00:00+02', TIME '01:02:03.000004', '01:02:03+05'::TIMETZ,
        INTERVAL '1 month -3 days 25 hours', '550e8400-e29b-41d4-a716-446655440000'::UUID,
        'it''s'::mood, '{"a":  1}'::JSON, '0101'::BIT, NULL, [1, NULL], [1, 2]::INT[2],
        {'a': 1::HUGEINT, 'b c': [{'d': 'z'::mood}]}, MAP {1::UTINYINT: [TIME '01:00']}
    """
    names = ", ".join(f"c{n}" for n in range(30))
    session.execute(f"CREATE TABLE source AS FROM (SELECT {values}) t({names})")
    session.execute("INSERT INTO source (c0) VALUES (NULL)")
    write(session, table, "FROM source")

    assert session.columns(VIEW) == session.columns(TableName("memory", "main", "source"))
    assert as_text(session, "FROM shown") == as_text(session, "FROM source")
    assert len(delta_rows(table.folder)) == 2
    assert (18446744073709551615, "it's", [1, 2]) in delta_rows(table.folder, "c5, c22, c27")


@pytest.mark.parametrize(
    ("query", "partition_columns", "message"),
    [
        ("SELECT '2026-01-01'::TIMESTAMP_NS AS x", [], "column x is TIMESTAMP_NS"),
        ("SELECT [union_value(a := 1)] AS x", [], "Delta cannot hold"),
        ("SELECT 1::VARIANT AS x", [], "Delta cannot hold"),
        ("SELECT row(1, 2) AS x", [], "Delta cannot hold"),
        ("SELECT ['a' COLLATE NOCASE] AS x", [], "collation"),
        ("SELECT 1 AS x, 1.5::DOUBLE AS p", ["p"], "partition column p is DOUBLE"),
        ("SELECT 1 AS x, 2 AS day", ["days"], "did you mean 'day'"),
        ("SELECT 1 AS p", ["p"], "every column"),
        ("SELECT 1 AS x, '' AS p", ["p"], "empty string"),
        ("SELECT 1 AS x, 'infinity'::DATE AS p", ["p"], "the date infinity"),
    ],
)
def test_what_delta_cannot_hold_is_refused(session, table, query, partition_columns, message):
    write(session, table, "SELECT 1 AS x")
    before = files_in(table.folder)
    with pytest.raises(LakeError) as raised:
        write(session, table, query, partition_columns)
    assert message in str(raised.value)
    assert files_in(table.folder) == before


def test_awkward_partition_values_stay_values(session, table):
    values = ["../../out", "..", "a/b", "a_b", "a=b", "50%2F", " ", "it's", "日本", "x" * 400, None]
    values += ["__HIVE_DEFAULT_PARTITION__", "null", "*"]
    listed = ", ".join("NULL" if v is None else f"$${v}$$" for v in values)
    query = f"SELECT p, 1 AS x, DATE '2026-01-02' AS D, true AS b FROM unnest([{listed}]) t(p)"
    built = write(session, table, query, ["p", "d", "b"])

    assert {file.partition for file in built.files} == {(v, "2026-01-02", "true") for v in values}
    assert {p for (p,) in delta_rows(table.folder, "p")} == set(values)
    assert as_text(session, "FROM shown") == as_text(session, query)
    assert list(table.folder.parent.iterdir()) == [table.folder]
    assert {len(Path(path).parts) for path in live_files(table.folder)} == {4}


def test_identical_runs_of_rows_are_all_kept(session, table):
    built = write(session, table, "SELECT 1 AS x FROM range(100000)", target_bytes=1)

    assert len(live_files(table.folder)) == len(built.files) == 4
    assert delta_rows(table.folder, "sum(x)") == session.execute("SELECT sum(x) FROM shown")
    assert built.rows == 100000


def test_an_empty_result_has_columns_and_no_files(session, table):
    query = "SELECT 'a' AS p, [1.5] AS x"
    write(session, table, query, ["p"])
    write(session, table, f"{query} WHERE false", ["p"])

    assert live_files(table.folder) == delta_rows(table.folder) == []
    assert session.execute("FROM shown") == []
    assert [column.type for column in session.columns(VIEW)] == ["VARCHAR", "DECIMAL(2,1)[]"]


def test_columns_and_partitioning_can_change_and_properties_stay(session, table):
    write(session, table, "SELECT 1 AS a, 2 AS b", ["a"])
    kept = {"delta.logRetentionDuration": "interval 90 days"}
    table.set_properties(kept)
    write(session, table, "SELECT 1 AS a, 2 AS b, TIMESTAMP '2026-01-01' AS ts", ["b"])

    assert DeltaTable(table.folder).metadata().partition_columns == ["b"]
    assert delta_rows(table.folder, "a, b") == [(1, 2)]
    assert len(live_files(table.folder)) == 1
    assert table.snapshot().properties == kept


def test_some_partitions_can_be_replaced_from_the_view(session, table):
    before = write(session, table, "SELECT nullif(i % 2, 0) AS p, i FROM range(4) t(i)", ["p"])
    with pytest.raises(LakeError, match="outside the partitions"):
        write(session, table, "FROM shown", ["p"], partitions=[(None,)])
    after = write(session, table, "FROM shown WHERE i = 2", ["p"], partitions=[(None,)])

    assert delta_rows(table.folder, "i") == [(1,), (2,), (3,)]
    assert [file.partition for file in set(before.files) & set(after.files)] == [("1",)]


def test_vacuum_spares_a_file_that_came_back(session, table):
    for value in (1, 2, 1, 1):
        write(session, table, f"SELECT {value} AS x")

    assert table.vacuum(168) == []
    assert len(table.vacuum(0)) == 1
    assert [path.name for path in table.folder.glob("*.parquet")] == live_files(table.folder)
    assert delta_rows(table.folder) == session.execute("FROM shown") == [(1,)]


def test_rows_wider_than_the_usual_memory_are_sorted(session, table, monkeypatch):
    monkeypatch.setattr("rocky_engine.adapters.delta.ordering._MEMORY_LIMITS", ("1MB", "1GB"))
    assert write(session, table, "SELECT repeat('x', 2000000) || i FROM range(3) t(i)").rows == 3


def test_a_cancelled_write_commits_nothing(session, table):
    cancel = Event()
    cancel.set()
    with pytest.raises(LakeError):
        write(session, table, "FROM range(5)", cancel=cancel)
    assert table.find() is None


def test_a_commit_during_the_write_is_not_merged(session, table, monkeypatch):
    write(session, table, "SELECT 1 AS x")
    rows = DeltaTable(table.folder).scan().read_all()
    move_in = LakeTable._move_in

    def race(*arguments):
        move_in(*arguments)
        write_deltalake(table.folder, rows, mode="append")

    monkeypatch.setattr(LakeTable, "_move_in", race)
    with pytest.raises(LakeError, match="another writer committed"):
        write(session, table, "SELECT 2 AS x")
    assert delta_rows(table.folder) == [(1,), (1,)]


@pytest.mark.parametrize("name", ["it's [a] b", "x=1", "é#*", "a?b", "100%", "a^b|{c}"])
def test_the_folder_may_have_any_name(session, tmp_path, name):
    table = LakeTable(tmp_path / name / "t")
    write(session, table, "SELECT 3 AS x")
    write(session, table, "SELECT 2 AS x")
    assert len(table.vacuum(0)) == 1
    assert session.execute("FROM shown") == [(2,)]
