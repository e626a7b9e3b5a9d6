from datetime import datetime

import pytest

from tests.harness import INCREMENTAL

SNAPSHOT = '[strategy]\ntype = "snapshot"\nunique_key = "id"\nupdated_at = "updated_at"\n'
LOCAL = "SELECT id, happened::TIMESTAMP AS updated_at FROM events"
NOON = "2026-01-01 12:00:00+00"


def events(project, kind="TIMESTAMPTZ", value=NOON):
    project.sql(f"CREATE TABLE events AS SELECT 1 AS id, '{value}'::{kind} AS happened")


def run_in(project, zone, *flags):
    return project.process("run", *flags, env={"TZ": zone})


@pytest.mark.parametrize(
    ("sql", "sidecar"),
    [
        (LOCAL, INCREMENTAL),
        ("FROM staged", INCREMENTAL),
        (LOCAL, '[strategy]\ntype = "merge"\nunique_key = "updated_at"'),
    ],
)
def test_another_zone_is_refused_where_it_would_repeat_rows(project, sql, sidecar):
    events(project)
    project.model("staged", LOCAL)
    project.model("m", sql, sidecar)
    assert run_in(project, "UTC").code == 0
    project.state.unlink()
    answer = run_in(project, "Asia/Tokyo")
    assert answer.code == 1 and "run with TZ=UTC" in answer.stderr
    assert project.rows("m") == project.rows("staged") == [(1, datetime(2026, 1, 1, 12))]


def test_another_zone_is_refused_where_it_moves_rows_between_the_same_days(project):
    events(project)
    project.sql("INSERT INTO events VALUES (2, '2026-01-01 20:00+00'), (4, '2026-01-02 01:00+00')")
    days = "SELECT happened::DATE AS updated_at, sum(id * 0.1::DOUBLE) AS n FROM events GROUP BY 1"
    project.model("m", f"WITH days AS ({days}) FROM days", INCREMENTAL)
    assert run_in(project, "UTC").code == 0
    before = project.rows("m")
    assert "run with TZ=UTC" in run_in(project, "Asia/Tokyo").stderr
    assert project.rows("m") == before


def test_another_zone_is_fine_where_it_changes_no_time_or_key(project):
    events(project, "TIMESTAMPTZ_NS", "2026-01-01 12:00:00.123456789+00")
    project.model("m", "SELECT id, happened AS updated_at FROM events", INCREMENTAL)
    fixed = "SELECT id, happened AT TIME ZONE 'UTC' AS updated_at FROM events"
    project.model("fixed", fixed, INCREMENTAL.replace("incremental", "microbatch"))
    for zone in ("UTC", "Asia/Tokyo"):
        assert run_in(project, zone).code == 0
    assert project.rows("m", "id") == project.rows("fixed", "id") == [(1,)]


@pytest.mark.parametrize(
    ("kind", "value"), [("TIMESTAMPTZ_NS", NOON), ("VARCHAR", "2026-01-01T14:00:00+02:00")]
)
def test_a_snapshot_dates_its_versions_in_utc(project, kind, value):
    events(project, kind, value)
    project.model("m", "SELECT id, happened AS updated_at FROM events", SNAPSHOT)
    assert run_in(project, "Asia/Tokyo").code == 0
    assert project.rows("m", "valid_from") == [(datetime(2026, 1, 1, 12),)]


def test_a_snapshot_refuses_text_that_could_be_several_dates(project):
    project.model("m", "SELECT 1 AS id, '01-02-03' AS updated_at", SNAPSHOT)
    assert "does not start with year, month and day" in project.command("run").stderr
    assert project.tables() == set()


def test_nanoseconds_with_a_zone_have_an_age_and_a_partition(project):
    events(project, "TIMESTAMPTZ_NS", "2026-01-01 23:00:00+00")
    daily = '[strategy]\ntype = "time_interval"\ntime_column = "happened"\ngranularity = "day"\n'
    fresh = '[freshness]\ntime_column = "happened"\nerror_after = "36500d"\n'
    sql = "FROM events WHERE happened >= @start_date AND happened < @end_date"
    project.model("m", sql, daily + fresh)
    for day in ("2026-01-01", "2026-01-02"):
        answer = run_in(project, "Asia/Tokyo", "--partition", day, "--lookback", "1")
        assert answer.code == 0, answer.stderr
    assert project.rows("m", "id") == [(1,)]
