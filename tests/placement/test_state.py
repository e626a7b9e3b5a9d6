"""Deferring to what a production state store recorded."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.harness import VIEW


def deferring(store, *more):
    return ("--model", "report", "--defer", "--defer-to-state", store, *more)


def by_variable(schema):
    """A name that comes from the environment is no move, so the old table stays."""
    return f"${{ORDERS_SCHEMA:-{schema}}}"


def move_orders(prod, schema):
    """Make production build `orders` in another schema. Returns the run's id."""
    prod.model("orders", "SELECT id, amount FROM raw.orders", schema=by_variable(schema))
    return prod.run().json["run_id"]


@pytest.fixture
def renamed(prod, tmp_path):
    """The same database, under a config that names other schemas than production's."""
    store = tmp_path / "exported" / "prod.redb"
    assert prod.command("state", "export", store).code == 0
    prod.state.unlink()
    prod.write("models/orders.toml", '[target]\nschema = "mine"\ntable = "my_orders"')
    prod.write("models/report.toml", '[target]\nschema = "mine"')
    return prod, store


def test_the_upstream_is_read_where_production_recorded_it(renamed):
    project, store = renamed
    answer = project.run(*deferring(store))
    assert project.rows("mine.report") == [(30,)]
    [read] = answer.json["deferred"]
    assert (read["table"], read["run_id"][:4]) == ("shop.prod.orders", "run-")
    assert "warnings" not in answer.json


def test_the_store_is_only_read(renamed):
    project, store = renamed
    before = store.read_bytes(), store.stat().st_mtime_ns, store.parent.stat().st_mtime_ns
    project.run(*deferring(store))
    assert (store.read_bytes(), store.stat().st_mtime_ns, store.parent.stat().st_mtime_ns) == before


def test_the_newest_successful_production_run_wins(prod, laptop):
    move_orders(prod, "newer")
    laptop.run(*deferring(prod.state))
    assert laptop.rows("mine.report") == [(2,)]


@pytest.mark.parametrize("redirect", [("--shadow",), ("--target", "dev")])
def test_a_redirected_run_never_counts(prod, laptop, redirect):
    run_id = prod.run(*redirect).json["run_id"]
    assert "warnings" not in laptop.run(*deferring(prod.state)).json
    assert laptop.rows("mine.report") == [(30,)]
    message = laptop.refused("run", *deferring(prod.state, "--defer-run-id", run_id))
    assert run_id in message and "not a production run" in message


def test_a_run_that_failed_does_not_count(prod, laptop):
    prod.model("orders", "SELECT id, amount FROM raw.orders", schema=by_variable("newer"))
    prod.model("report", "SELECT error('no') AS total FROM orders")
    assert prod.command("run").code == 2
    assert "may be stale" in laptop.run(*deferring(prod.state)).stderr
    assert laptop.rows("mine.report") == [(30,)]


def test_an_older_run_is_used_with_a_warning(prod, laptop):
    newest = prod.run("--model", "report").json["run_id"]
    [warning] = laptop.run(*deferring(prod.state)).json["warnings"]
    assert newest in warning and "may be stale" in warning and "--defer-run-id" in warning
    assert laptop.rows("mine.report") == [(30,)]


def test_a_skip_counts_as_built(prod, laptop):
    gate = ("--skip-unchanged", "--skip-evidence", "content")
    prod.run(*gate)
    skipping = prod.run(*gate)
    assert skipping.built == set()
    answer = laptop.run(*deferring(prod.state))
    assert "warnings" not in answer.json
    assert answer.json["deferred"][0]["run_id"] == skipping.json["run_id"]
    assert laptop.rows("mine.report") == [(2,)]


def test_a_run_id_pins_one_run(prod, laptop):
    first = prod.command("history").json["runs"][0]["run_id"]
    move_orders(prod, "newer")
    laptop.run(*deferring(prod.state, "--defer-run-id", first))
    assert laptop.rows("mine.report") == [(30,)]


def test_a_pinned_run_has_no_fallback(prod, laptop):
    partial = prod.run("--model", "report").json["run_id"]
    message = laptop.refused("run", *deferring(prod.state, "--defer-run-id", partial))
    assert all(part in message for part in (str(prod.state), partial, "model report", "orders"))
    assert "holds no run run-0" in laptop.refused(
        "run", *deferring(prod.state, "--defer-run-id", "run-0")
    )


def test_an_upstream_that_production_never_built_is_refused(prod, laptop):
    laptop.model("refunds", "SELECT 1 AS amount")
    laptop.model("report", "SELECT sum(amount) AS total FROM refunds")
    newest = prod.command("history").json["runs"][0]["run_id"]
    message = laptop.refused("run", *deferring(prod.state))
    assert all(
        part in message for part in (str(prod.state), newest, "refunds", "--defer-to SCHEMA")
    )


def test_only_the_upstreams_that_are_read_need_a_record(prod, laptop):
    laptop.model("refunds", "SELECT 1 AS amount")
    laptop.model("report", "SELECT sum(amount) AS total FROM orders", 'depends_on = ["refunds"]')
    laptop.run(*deferring(prod.state))
    assert laptop.rows("report") == [(30,)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "schema version 9999"),
        ("DELETE FROM executions", "records no table for orders"),
    ],
)
def test_a_store_that_cannot_answer_is_refused(prod, laptop, statement, message):
    with closing(sqlite3.connect(prod.state)) as store, store:
        store.execute(statement)
    before = prod.state.read_bytes()
    assert message in laptop.refused("run", *deferring(prod.state))
    assert prod.state.read_bytes() == before


def test_a_missing_store_is_refused_and_not_created(laptop):
    absent = laptop.root / "absent.db"
    assert f"{absent} does not exist" in laptop.refused("run", *deferring(absent))


def test_state_modified_selects_what_differs_from_production(prod, laptop):
    modified = ("--select", "state:modified+", "--defer", "--defer-to-state", prod.state)
    laptop.model("report", "select SUM(amount) as total\nfrom orders -- tidied")
    assert laptop.run(*modified).built == set()
    laptop.model("report", "SELECT max(amount) AS total FROM orders")
    laptop.model("fresh", "SELECT total FROM report")
    assert laptop.run(*modified).built == {"report", "fresh"}
    assert laptop.rows("fresh") == [(20,)]


def test_a_source_in_another_catalog_is_a_modification(prod):
    prod.model("orders", "SELECT id, amount FROM archive.raw.orders")
    modified = ("--select", "state:modified", "--defer", "--defer-to-state", prod.state)
    assert "archive.raw.orders" in prod.command("emit-sql", *modified).stdout


def test_production_in_another_file_is_read_there_and_left_alone(prod, laptop):
    before = prod.database.read_bytes()
    [read] = laptop.run(*deferring(prod.state)).json["deferred"]
    assert laptop.rows("mine.report") == [(30,)]
    assert (read["table"], read["database"]) == ("shop.prod.orders", str(prod.database))
    assert prod.database.read_bytes() == before


def test_a_missing_production_file_is_refused_unless_a_copy_is_named(prod, laptop, tmp_path):
    copy = prod.database.rename(tmp_path / "copy of prod's.duckdb")
    assert "--defer-database" in laptop.refused("run", *deferring(prod.state))
    laptop.run(*deferring(prod.state, "--defer-database", copy))
    assert laptop.rows("mine.report") == [(30,)]


def test_a_namesake_at_productions_path_is_refused(prod, laptop):
    shutil.copy(laptop.database, prod.database)
    assert "nothing in it was built by" in laptop.refused("run", *deferring(prod.state))


def test_a_table_that_production_has_rebuilt_since_is_read_with_a_warning(prod, laptop, tmp_path):
    older = shutil.copy(prod.state, tmp_path / "older.db")
    prod.run()
    assert "is not the build of orders" in laptop.run(*deferring(older)).stderr
    assert laptop.rows("mine.report") == [(2,)]


@pytest.mark.parametrize("source", ["raw.orders", "shop.raw.orders"])
def test_a_deferred_view_reads_productions_file(prod, laptop, source):
    prod.model("orders", f"SELECT id, amount FROM {source}", VIEW, schema="prod")
    prod.run()
    laptop.run(*deferring(prod.state))
    assert laptop.rows("mine.report") == [(2,)]


def test_a_deferred_view_that_would_reach_into_the_local_file_is_refused(prod, laptop):
    prod.sql("CREATE TABLE rates AS SELECT 1 AS amount; CREATE VIEW raw.bare AS FROM rates")
    laptop.sql("CREATE TABLE rates AS SELECT -1 AS amount")
    prod.model("orders", "SELECT amount FROM raw.bare", VIEW, schema="prod")
    prod.run()
    assert "not from production's" in laptop.refused("run", *deferring(prod.state))
