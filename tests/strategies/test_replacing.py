"""Strategies that keep nothing from the last build, and how a run treats failures."""

import threading

import pytest

from rocky_engine.adapters.duckdb.session import DuckDBSession
from tests.harness import EPHEMERAL, INCREMENTAL, THIRD_ORDER, VIEW


def test_full_refresh_replaces_rows_and_columns(shop):
    shop.model("m", "SELECT id FROM raw.orders")
    shop.run()
    shop.model("m", "SELECT customer, amount FROM raw.orders WHERE id = 2")
    assert shop.run().json["materializations"][0]["rows_copied"] == 1
    assert shop.rows("m") == [("b", 20)]


def test_a_view_follows_its_source_and_ignores_a_namesake_in_its_own_schema(shop):
    shop.sql("CREATE TABLE things AS SELECT 1 AS n; CREATE TABLE raw.things AS SELECT 2 AS n")
    shop.model("m", "SELECT id, n FROM raw.orders, things", VIEW, schema="raw")
    shop.run()
    shop.sql(THIRD_ORDER)
    assert shop.rows("raw.m") == [(1, 1), (2, 1), (3, 1)]


def test_a_schema_named_like_the_catalog_works(shop):
    shop.model("parent", "SELECT id FROM raw.orders", schema="shop")
    shop.model("child", "SELECT id FROM parent", VIEW, schema="shop")
    shop.run()
    assert shop.rows("shop.shop.child") == [(1,), (2,)]


def test_ephemeral_models_are_inlined_and_leave_no_table(shop):
    shop.sql("CREATE TABLE bonus AS SELECT 100 AS n")
    shop.model("a", "SELECT id, n FROM raw.orders, bonus -- note", EPHEMERAL)
    shop.model(
        "b",
        "WITH bonus AS (SELECT 1 AS n) SELECT a.id, a.n + bonus.n AS n FROM a, bonus;",
        EPHEMERAL,
    )
    shop.model(
        "m", "WITH bonus AS (SELECT 0 AS n) SELECT a.n, b.n AS more FROM a JOIN b USING (id)"
    )
    assert shop.run().built == {"m"}
    assert shop.rows("m") == [(100, 101), (100, 101)]
    assert shop.tables() == {"raw.orders", "main.bonus", "main.m"}


@pytest.mark.parametrize("table", ["", INCREMENTAL])
def test_a_model_can_turn_from_table_to_view_and_back(shop, table):
    for sidecar, kind in ((table, "BASE TABLE"), (VIEW, "VIEW"), (table, "BASE TABLE")):
        shop.model("m", "SELECT id, updated_at FROM raw.orders", sidecar)
        shop.run()
        assert shop.rows("information_schema.tables WHERE table_name = 'm'", "table_type") == [
            (kind,)
        ]
        assert shop.rows("m", "id") == [(1,), (2,)]


@pytest.mark.parametrize(("before", "after"), [("", ""), (VIEW, ""), ("", VIEW)])
def test_a_failed_build_leaves_the_previous_object_whole(shop, before, after):
    shop.model("m", "SELECT id FROM raw.orders", before)
    shop.run()
    shop.model("m", "SELECT no_such_column FROM raw.orders", after)
    answer = shop.command("run")
    assert (answer.code, answer.json["status"]) == (1, "Failure")
    assert "models/m.sql:1: model m: Binder Error" in answer.stderr
    assert shop.rows("m") == [(1,), (2,)]


@pytest.mark.parametrize(("contain", "built"), [("false", {"a"}), ("true", {"a", "z"})])
def test_a_failure_holds_back_its_children_or_the_whole_run(shop, contain, built):
    shop.configure(f"[resilience]\ncontain_failures = {contain}")
    shop.model("a", "SELECT 1 AS n")
    shop.model("bad", "SELECT error('no') AS n FROM a")
    shop.model("below", "SELECT n FROM bad")
    shop.model("z", "SELECT n FROM a")
    answer = shop.command("run", "--parallel", "1")
    assert (answer.code, answer.json["status"], answer.built) == (2, "PartialFailure", built)
    assert shop.tables() == {"raw.orders", *(f"main.{name}" for name in built)}
    assert {entry["model"] for entry in answer.json["contained"]} == {"below", "z"} - built


def test_independent_models_build_at_the_same_time(shop, monkeypatch):
    everyone, replace_table = threading.Barrier(3, timeout=30), DuckDBSession.replace_table

    def meeting(*arguments):
        replace_table(*arguments)
        everyone.wait()

    monkeypatch.setattr(DuckDBSession, "replace_table", meeting)
    for name in "abc":
        shop.model(name, f"SELECT '{name}' AS name", schema="fresh")
    shop.run()
    assert [shop.rows(f"fresh.{name}") for name in "abc"] == [[("a",)], [("b",)], [("c",)]]


def test_a_missing_schema_is_created_only_when_the_config_allows(shop):
    config = shop.root / "rocky.toml"
    config.write_text(config.read_text().replace("= true", "= false"))
    shop.model("m", "SELECT 1 AS n", schema="absent")
    assert "auto_create_schemas = true" in shop.refused("run")


def test_a_surrogate_key_cannot_hide_behind_a_column_that_a_star_brings(shop):
    shop.model("m", "FROM raw.orders", '[[surrogate_key]]\nname = "ID"\ncolumns = ["customer"]')
    assert "has the name of another column" in shop.command("run").stderr
    assert shop.tables() == {"raw.orders"}
