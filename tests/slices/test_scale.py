"""The filter of a sliced build picks exactly the rows that the evidence puts into its slices."""

import random
from datetime import datetime

import duckdb
import pytest

from rocky_engine.adapters.duckdb.session import DuckDBSession
from rocky_engine.gate.tables import ObservedTable, ScanRequest
from rocky_engine.model.partitions import Grain
from rocky_engine.model.slices import Scale
from rocky_engine.sql.dialects import DUCKDB
from rocky_engine.sql.names import TableName
from tests.slices.random_queries import TIMES, ZONE

MOMENTS = [
    *TIMES,
    *(f"2026-{month:02}-11 04:30:00" for month in range(1, 13)),
    *("0999-12-31 23:59:59", "1000-01-01", "9997-12-31 23:59:59", "9998-01-01", "12000-05-05"),
    *("0044-03-15 (BC)", "infinity", "-infinity"),
]
INTEGERS = [-(2**63), 2**63 - 1, *range(-101, 102, 10), *range(-10, 11)]
SCALES = [
    *(
        Scale(kind, grain, counts_hours=hours)
        for kind in ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
        for hours in (False, True)
        for grain in Grain
        if hours or grain is not Grain.HOUR
    ),
    *(Scale("BIGINT", width=width) for width in (1, 10, 10**16)),
]


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as connection:
        yield connection.execute(f"SET TimeZone = '{ZONE}'")


@pytest.mark.parametrize("scale", SCALES, ids=repr)
def test_the_filter_and_the_evidence_agree(database, scale):
    values = ", ".join(f"('{value}')" for value in (INTEGERS if scale.width else MOMENTS))
    rows = f"(SELECT col0::{scale.type} AS x FROM (VALUES (NULL), {values}))"
    number = scale.number(DUCKDB, "x")
    every = [*{scale.of(n) for (n,) in database.execute(f"SELECT {number} FROM {rows}").fetchall()}]
    every.sort(key=str)
    for size in (0, 1, 3, len(every) // 2, len(every) - 1, len(every)):
        chosen = random.Random(size).sample(every, size)
        condition = scale.condition(DUCKDB, "x", chosen)
        for n, passes in database.execute(f"SELECT {number}, {condition} FROM {rows}").fetchall():
            assert bool(passes) == (scale.of(n) in chosen), (n, condition)
        assert bool(scale.names(chosen)) == bool(chosen)


def test_sums_by_any_key_outlast_a_build_that_replaces_a_month(database):
    session, name = DuckDBSession(database), TableName("memory", "main", "t")
    session.execute(
        "CREATE TABLE t AS SELECT i AS id, DATE '2026-01-01' + i::INT AS day FROM range(90) AS r(i)"
    )
    months, tens = Scale("DATE", Grain.MONTH), Scale("BIGINT", width=10)

    def scanned():
        table = ObservedTable(name, None, ScanRequest())
        for number in (months.number(DUCKDB, '"day"'), tens.number(DUCKDB, '"id"')):
            table.sums(session, number, [table.columns_among(session, None)])
        return table

    remainder = scanned().without(session, "day", months, {months.at(datetime(2026, 2, 1))})
    session.execute("UPDATE t SET id = id + 20, day = '2026-02-03' WHERE month(day) = 2")
    built, expected = ObservedTable(name, None, ScanRequest()), scanned()
    built.complete(session, remainder)
    assert built.fingerprints == expected.fingerprints
    assert len(built.slice_sums) == 2
    assert all(built.slice_sums[key].sums == s.sums for key, s in expected.slice_sums.items())
