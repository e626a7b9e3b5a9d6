"""The SQL that `emit-sql` prints leaves the tables that `rocky run` leaves."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from rocky_engine.model.strategy import _BY_TYPE
from tests.harness import EPHEMERAL, INCREMENTAL, ORDERS, THIRD_ORDER, VIEW, Sandbox

SNAPSHOT = '[strategy]\ntype = "snapshot"\nunique_key = "id"\nupdated_at = "updated_at"\n'
BY_DAY = '[strategy]\ntype = "time_interval"\ntime_column = "updated_at"\ngranularity = "day"\n'
IN_DAY = "updated_at >= @start_date AND updated_at < @end_date"
DAILY_SUM = f"""
    SELECT CAST(@start_date AS DATE) AS updated_at, sum(amount) AS total
    FROM (FROM raw.orders WHERE {IN_DAY})
"""
ZONED = "SELECT id, CAST(updated_at || '+00' AS TIMESTAMPTZ) AS updated_at FROM raw.orders"
DAYS = ("--from", "2026-01-01", "--to", "2026-01-03")

REPLACING = {
    "whole": ("FROM inlined -- a closing comment", ""),
    "live": ("FROM inlined", VIEW),
}
KEEPING = {
    "appended": ("FROM raw.orders WHERE @incremental_filter", INCREMENTAL),
    "batched": ("FROM raw.orders", INCREMENTAL.replace("incremental", "microbatch")),
    "merged": ("FROM raw.orders", '[strategy]\ntype = "merge"\nunique_key = "id"'),
    "grouped": ("FROM raw.orders", '[strategy]\ntype = "delete_insert"\npartition_by = "customer"'),
    "daily": (f"FROM raw.orders WHERE {IN_DAY}", BY_DAY),
    "daily_sum": (DAILY_SUM, BY_DAY),
    "daily_zoned": (f"FROM ({ZONED}) WHERE {IN_DAY}", BY_DAY),
    "versions": ("FROM raw.orders", SNAPSHOT + 'hard_deletes = "new_record"'),
    "zoned_versions": (ZONED, SNAPSHOT + 'valid_to_current = "9999-12-31"'),
    "text_versions": ("SELECT id, updated_at || '+02' AS updated_at FROM raw.orders", SNAPSHOT),
    "delta": ("FROM raw.orders", '[strategy]\ntype = "content_addressed"\nstorage_prefix = "lake"'),
}
MODELS = REPLACING | KEEPING


def project_in(root):
    project = Sandbox(root)
    project.sql(ORDERS)
    project.model("inlined", "FROM raw.orders WHERE amount > 15;", EPHEMERAL)
    for name, (sql, sidecar) in MODELS.items():
        project.model(name, sql, sidecar)
    return project


def contents(project, names):
    """Return each table's columns with their types, and its rows."""
    return {
        name: (
            [column[:2] for column in project.sql(f"DESCRIBE {name}")],
            project.rows(name, "CAST(COLUMNS(*) AS VARCHAR)"),
        )
        for name in names
    }


def test_the_models_cover_every_strategy_that_duckdb_stores(tmp_path):
    planned = project_in(tmp_path).command("plan").json["statements"]
    others = {"ephemeral", "materialized_view", "dynamic_table"}
    assert {statement["purpose"] for statement in planned} == _BY_TYPE.keys() - others


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_the_script_leaves_the_tables_of_a_run_for_every_strategy(tmp_path, zone):
    run, scripted = project_in(tmp_path / "run"), project_in(tmp_path / "scripted")
    assert run.process("run", *DAYS, env={"TZ": zone}).code == 0
    script = scripted.command("emit-sql", *DAYS).stdout
    client = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.stdin.read())"
    subprocess.run(
        [sys.executable, "-c", client, scripted.database],
        input=script.encode(),
        env={**os.environ, "TZ": zone},
        check=True,
    )
    assert contents(scripted, MODELS) == contents(run, MODELS)
    assert scripted.rows("daily_sum", "total") == [(10,), (20,), (None,)]
    assert scripted.rows("zoned_versions", "hour(valid_from)") == [(0,), (0,)]


def test_the_script_replaces_no_kept_row(tmp_path):
    project = project_in(tmp_path)
    project.run(*DAYS)
    before = contents(project, KEEPING)
    project.sql(f"DELETE FROM raw.orders; {THIRD_ORDER}")
    project.sql(project.command("emit-sql", *DAYS).stdout)
    assert contents(project, KEEPING) == before
    assert project.rows("whole", "id") == [(3,)]


def test_without_flags_the_script_has_the_partitions_of_a_first_run(shop):
    first = (datetime.now(UTC) - timedelta(days=1500)).date()
    shop.model("daily_sum", DAILY_SUM, f"{BY_DAY}first_partition = {first}")
    shop.sql(shop.command("emit-sql").stdout)
    assert shop.sql("SELECT min(updated_at), count(*) > 1500 FROM daily_sum") == [(first, True)]


def test_a_snapshot_without_a_date_reads_the_clock_when_the_script_runs(shop):
    by_check = '[strategy]\ntype = "snapshot"\nunique_key = "id"\ncheck_cols = "all"'
    shop.model("versions", "FROM raw.orders", by_check)
    script = shop.command("emit-sql").stdout
    emitted_at = datetime.now(UTC).replace(tzinfo=None)
    shop.sql(script)
    assert shop.sql("SELECT min(valid_from) FROM versions")[0][0] >= emitted_at
