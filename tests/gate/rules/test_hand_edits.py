"""Under content evidence an edit by hand is noticed, and an unwritten file is not scanned."""

import os
import shutil
import subprocess
import sys

import duckdb
import pytest

from rocky_engine.adapters.duckdb import file_versions
from rocky_engine.adapters.duckdb.session import DuckDBSession
from tests.harness import INCREMENTAL, THIRD_ORDER

ORDERS = "SELECT id, amount, updated_at FROM raw.orders"
EDIT = "UPDATE m SET amount = 99 WHERE id = 1"
AS_BUILT = [(10,), (20,)]


@pytest.fixture
def chain(content):
    content.model("m", ORDERS)
    content.model("total", "SELECT sum(amount) AS n FROM m")
    content.run()
    return content


@pytest.fixture
def scans(monkeypatch):
    """The tables that have been fingerprinted since the list was last cleared."""
    names, scan = [], DuckDBSession.scan

    def noting(session, name, watermarks=(), checksums=(), nulls=()):
        names.extend([name.table] * bool(checksums))
        return scan(session, name, watermarks, checksums, nulls)

    monkeypatch.setattr(DuckDBSession, "scan", noting)
    # So that these tests also pass on a file system that keeps whole seconds.
    monkeypatch.setattr(file_versions, "_TICK_SECONDS", 3)
    return names


def test_an_edited_table_is_built_again_and_its_reader_need_not_be(chain):
    chain.sql(EDIT)
    assert "was edited" in chain.run("--dry-run").reason("m")
    assert chain.run().decisions == {"m": "build", "total": "skip"}
    assert chain.rows("m", "amount") == AS_BUILT


def test_a_reader_follows_a_parent_that_is_edited_and_then_repaired(chain):
    chain.sql(EDIT)
    chain.run("--model", "total")
    assert chain.rows("total") == [(119,)]
    chain.run()
    assert chain.rows("total") == [(30,)]


def test_a_readers_fingerprint_of_an_edited_table_is_not_taken_for_the_builds(chain):
    chain.sql(EDIT)
    chain.model("copy", "FROM m")
    chain.run("--model", "copy")
    chain.sql("UPDATE m SET amount = 10 WHERE id = 1")
    assert chain.run().built == {"copy"}
    assert chain.rows("copy", "amount") == AS_BUILT


def test_a_build_that_took_no_fingerprint_is_not_trusted(content):
    content.model("m", "SELECT 1 AS id, 10 AS amount")
    content.run("--no-skip-unchanged")
    content.sql(EDIT)
    assert "no fingerprint" in content.run().reason("m")
    assert content.rows("m") == [(1, 10)]


@pytest.mark.parametrize("flags", [[], ["--no-skip-unchanged"]])
def test_a_check_that_passed_before_the_edit_is_run_again(chain, flags):
    chain.model("m", ORDERS, '[[tests]]\ntype = "not_null"\ncolumn = "amount"')
    chain.run()
    chain.sql("UPDATE m SET amount = NULL WHERE id = 1")
    assert chain.command("run", "--model", "total", *flags).code != 0
    assert chain.rows("total") == [(30,)]


@pytest.mark.parametrize("key", ["", 'unique_key = ["id"]'])
@pytest.mark.parametrize(
    "edit", [EDIT, "DELETE FROM m WHERE id = 1", "UPDATE m SET updated_at = '2030-01-01'"]
)
def test_an_incremental_table_is_restored_where_its_rows_can_be_computed(content, key, edit):
    content.model("m", ORDERS, INCREMENTAL + key)
    content.run()
    content.sql(f"{edit}; {THIRD_ORDER}")
    assert "put back" in content.run().stderr
    assert content.rows("m") == content.rows(f"({ORDERS})")
    assert content.run().skipped == {"m"}


@pytest.mark.parametrize("edit", [EDIT, "DELETE FROM m WHERE id = 1"])
def test_an_incremental_table_is_restored_with_the_gate_off_too(shop, edit):
    shop.model("m", ORDERS, INCREMENTAL)
    shop.run()
    assert "by hand" not in shop.run().stderr
    shop.sql(f"{edit}; {THIRD_ORDER}")
    assert "put back" in shop.run().stderr
    assert shop.rows("m") == shop.rows(f"({ORDERS})")


@pytest.mark.parametrize(
    "change",
    [
        f"{EDIT}; DELETE FROM raw.orders WHERE id = 2",
        "INSERT INTO m VALUES (0, 5, '2025-01-01')",
    ],
)
def test_rows_that_only_an_edited_incremental_table_holds_are_kept(content, change):
    content.model("m", ORDERS, INCREMENTAL)
    content.model("total", "SELECT sum(amount) AS n FROM m")
    content.run()
    content.sql(change)
    before = content.rows("m")
    assert "the edit is kept" in content.run().stderr
    assert content.rows("m") == before
    assert content.rows("total") == content.rows("m", "sum(amount)")


def test_an_edit_that_is_kept_is_listed_until_it_is_taken_back(content):
    content.model("m", ORDERS, INCREMENTAL)
    content.run()
    content.sql("DELETE FROM raw.orders WHERE id = 1; UPDATE m SET amount = 99 WHERE id = 2")
    for _ in range(2):
        assert "lacks 1 older row" in content.run().json["unapplied"][0]["message"]
    content.sql("UPDATE m SET amount = 20 WHERE id = 2")
    assert "unapplied" not in content.run().json
    assert content.rows("m", "amount") == AS_BUILT


@pytest.mark.parametrize(
    ("change", "warning", "amounts"),
    [
        ("SELECT 1", None, [10, 20]),
        ("DELETE FROM m WHERE id = 1", "put back", [10, 20]),
        (EDIT, "may have been edited", [99, 20]),
        ("DELETE FROM raw.orders WHERE id = 1", "may have been edited", [10, 20]),
    ],
)
def test_a_lost_salt_hides_no_edit_and_loses_no_row(content, change, warning, amounts):
    content.model("m", ORDERS, INCREMENTAL + '[classification]\namount = "pii"')
    content.run()
    shutil.rmtree(content.root / "shop.duckdb.salt")
    content.sql(f"{change}; {THIRD_ORDER}")
    said = content.run().stderr
    assert warning in said if warning else "by hand" not in said
    assert [amount for _, amount in content.rows("m", "id, amount")] == [*amounts, 30]
    assert content.run().skipped == {"m"}


def test_an_edit_to_a_snapshot_is_reported(content):
    snapshot = '[strategy]\ntype = "snapshot"\nunique_key = "id"\nupdated_at = "updated_at"'
    content.model("m", ORDERS, snapshot)
    content.run()
    content.sql(EDIT)
    assert "was edited by hand" in content.run().stderr
    assert content.rows("m", "id, amount") == [(1, 99), (2, 20)]


def test_a_merge_repairs_the_rows_that_its_query_gives_and_keeps_the_others(content):
    content.model("m", ORDERS, '[strategy]\ntype = "merge"\nunique_key = ["id"]')
    content.run()
    content.sql("DELETE FROM raw.orders WHERE id = 2")
    content.run()
    content.sql(EDIT)
    content.run()
    assert content.rows("m", "amount") == AS_BUILT


def test_a_file_that_only_runs_have_written_is_not_scanned(scans, chain):
    scans.clear()
    assert chain.run().built == set()
    chain.model("total", "SELECT sum(amount) + 1 AS n FROM m")
    assert chain.run().built == {"total"}
    assert chain.run().built == set()
    assert scans == ["total"]


def test_after_another_write_each_table_is_scanned_once(scans, chain):
    chain.sql("CREATE TABLE other AS SELECT 1")
    scans.clear()
    assert chain.run().built == chain.run().built == set()
    assert sorted(scans) == ["m", "orders", "total"]


def test_an_edit_that_is_still_in_the_wal_is_noticed(chain):
    before = chain.database.stat().st_mtime_ns
    script = f"import duckdb, os; c = duckdb.connect({str(chain.database)!r}); c.execute({EDIT!r})"
    subprocess.run([sys.executable, "-c", f"{script}; os._exit(0)"], check=True)
    assert chain.database.stat().st_mtime_ns == before
    assert chain.run().built == {"m"}


def test_a_copy_that_is_put_back_with_the_same_mtime_is_noticed(chain, tmp_path):
    before, copy = chain.database.stat(), tmp_path / "shop.duckdb"
    shutil.copy(chain.database, copy)
    with duckdb.connect(copy) as connection:
        connection.execute(EDIT)
    shutil.copyfile(copy, chain.database)
    os.utime(chain.database, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert chain.run().built == {"m"}


def test_nothing_is_reused_until_the_file_systems_clock_has_moved_on(chain, monkeypatch):
    """On this clock no write moves the version."""
    monkeypatch.setattr(file_versions, "file_version", lambda path: "the same second")
    monkeypatch.setattr(file_versions.os, "utime", lambda path, touch=os.utime: touch(path, (0, 0)))
    chain.run()
    chain.sql(EDIT)
    assert chain.run().built == {"m"}


def test_a_run_with_another_store_and_no_gate_outdates_what_it_writes(chain, tmp_path):
    chain.model("m", f"{ORDERS} WHERE id = 1")
    other = ("--state-path", tmp_path / "other.db")
    assert chain.command(*other, "run", "--model", "m", "--no-skip-unchanged").code == 0
    chain.run("--model", "total")
    assert chain.rows("total") == [(10,)]


def test_an_attached_file_has_a_version_of_its_own(content):
    config = (content.root / "rocky.toml").read_text()
    content.write("rocky.toml", config + '\n[adapter.attach]\nother = "other.duckdb"\n')
    content.model("m", "FROM other.main.t")
    for value in (1, 2):
        with duckdb.connect(content.root / "other.duckdb") as connection:
            connection.execute(f"CREATE OR REPLACE TABLE t AS SELECT {value} AS n")
        content.run()
        assert content.rows("m") == [(value,)]


def test_a_generated_column_changes_without_a_write(content):
    content.sql("CREATE TABLE raw.t (n INTEGER, noise DOUBLE AS (n + random()))")
    content.sql("INSERT INTO raw.t VALUES (1)")
    content.model("m", "FROM raw.t")
    content.run()
    assert content.run().built == {"m"}


def test_what_a_seeds_hook_writes_is_noticed_in_the_same_run(chain):
    chain.write("seeds/s.csv", "n\n1\n")
    chain.write("seeds/s.toml", 'post_hook = ["UPDATE raw.orders SET amount = 1"]')
    chain.run()
    assert chain.rows("total") == [(2,)]


@pytest.mark.parametrize("flags", [[], ["--no-skip-unchanged"]])
def test_an_edited_seed_is_loaded_again(content, flags):
    content.write("seeds/s.csv", "n\n1\n")
    content.model("m", "FROM s")
    content.run(*flags)
    content.sql("UPDATE seeds.s SET n = 2")
    content.run(*flags)
    assert content.rows("seeds.s") == content.rows("m") == [(1,)]
