"""What a copy holds after new rows, new columns, a failure and the loss of state."""

import pytest

from tests.features.replication.conftest import COPY, SOURCE, THIRD

ZED = ("--filter", "tenant=zed")


def watermarks(project):
    return {e["table"]: e["last_value"][:10] for e in project.command("state").json["watermarks"]}


def test_rows_arrive_once_with_their_metadata_also_without_the_store(bronze):
    bronze.configure(keys="metadata_columns = [{name = '_by', type = 'VARCHAR', value = \"'us'\"}]")
    first = bronze.run().json
    bronze.state.unlink()
    bronze.sql(THIRD)

    [copied] = bronze.run(*ZED).json["materializations"]

    assert (first["pipeline_type"], first["tables_copied"]) == ("replication", 3)
    assert bronze.rows(COPY, "id, _by") == [(1, "us"), (2, "us"), (3, "us")]
    assert copied["asset_key"] == ["duckdb", "zed", "eu", "us", "crm", "orders"]
    assert (copied["rows_copied"], copied["tenant"]) == (1, "zed")
    assert copied["metadata"]["watermark"].startswith("2026-01-03T00:00:00")
    assert watermarks(bronze) == {f"shop.{COPY}": "2026-01-03"}


def test_a_new_column_reaches_equal_rows_and_leaves_their_metadata(bronze):
    bronze.configure(
        keys="metadata_columns = [{name = '_at', type = 'TIME', value = 'now()::TIMESTAMP'}]"
    )
    bronze.sql(f"INSERT INTO {SOURCE} FROM {SOURCE} WHERE id = 1")
    bronze.run(*ZED)
    before = bronze.rows(COPY)
    bronze.sql(f"ALTER TABLE {SOURCE} ADD COLUMN note INT; UPDATE {SOURCE} SET note = rowid")
    assert "unapplied" not in bronze.run(*ZED).json
    assert bronze.rows(COPY, "* EXCLUDE (note)") == before
    assert bronze.rows(COPY, "id, note") == [(1, 0), (1, 2), (2, 1)]


def test_cost_is_grouped_by_tenant(bronze):
    bronze.run()
    groups = bronze.command("cost", "latest", "--by", "tenant").json["groups"]
    assert {group["key"]: group["model_count"] for group in groups} == {"amy": 2, "zed": 1}


@pytest.mark.parametrize(
    ("change", "action", "rows"),
    [
        ("ALTER amount TYPE BIGINT", "alter_column_type", [(1, 10), (2, 20), (3, 30)]),
        ("ADD COLUMN note INT DEFAULT 5", "add_column", [(1, 10, None), (2, 20, 5), (3, 30, 5)]),
        ("DROP COLUMN amount", "keep_column", [(1, 10), (2, 20), (3, None)]),
    ],
)
def test_a_copy_follows_its_sources_columns(bronze, change, action, rows):
    bronze.run(*ZED)
    bronze.sql(f"{THIRD}; DELETE FROM {SOURCE} WHERE id = 1")
    bronze.sql(f"ALTER TABLE {SOURCE} {change}")

    drift = bronze.run(*ZED).json["drift"]

    assert (drift["tables_checked"], drift["tables_drifted"]) == (1, 1)
    assert [action["action"] for action in drift["actions_taken"]] == [action]
    assert bronze.rows(COPY, "* EXCLUDE (synced)") == rows


def test_a_retyped_copy_is_made_again_only_if_the_source_has_every_row(bronze):
    bronze.run(*ZED)
    bronze.sql(f"{THIRD}; ALTER TABLE {SOURCE} ALTER amount TYPE VARCHAR")
    [taken] = bronze.run(*ZED).json["drift"]["actions_taken"]
    assert taken["action"] == "drop_and_recreate"

    bronze.sql(f"DELETE FROM {SOURCE} WHERE id = 1; ALTER TABLE {SOURCE} ALTER amount TYPE DOUBLE")
    assert "would lose 1 of its rows" in bronze.command("run", *ZED).stderr
    assert bronze.rows(COPY, "id, amount") == [(1, "10"), (2, "20"), (3, "30")]

    bronze.sql(f"ALTER TABLE {COPY} ALTER amount TYPE DOUBLE")
    bronze.run(*ZED)
    assert bronze.rows(COPY, "id, amount") == [(1, 10), (2, 20), (3, 30)]


@pytest.mark.parametrize(
    ("narrow", "wide"), [("DECIMAL(10,2)", "DECIMAL(18,4)"), ("ENUM('1')", "ENUM('0', '1')")]
)
def test_a_type_that_holds_every_old_value_keeps_the_old_rows(bronze, narrow, wide):
    bronze.sql(f"ALTER TABLE {SOURCE} ADD COLUMN more {narrow} DEFAULT '1'")
    bronze.run(*ZED)
    bronze.sql(f"DELETE FROM {SOURCE}")
    bronze.sql(f"ALTER TABLE {SOURCE} ALTER more TYPE {wide}")
    bronze.run(*ZED)

    assert bronze.rows(COPY, "id, CAST(CAST(more AS VARCHAR) AS INT)") == [(1, 1), (2, 1)]


def test_a_merge_keeps_the_values_of_a_column_that_is_gone(bronze):
    bronze.configure(keys='strategy = "merge"\nmerge_keys = ["id"]')
    bronze.run(*ZED)
    bronze.sql(f"ALTER TABLE {SOURCE} DROP amount")
    bronze.run(*ZED)

    assert bronze.rows(COPY, "amount") == [(10,), (20,)]


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        ("", f"ALTER TABLE {SOURCE} RENAME synced TO at_", "has no column synced"),
        (
            'strategy = "merge"\nmerge_keys = ["id"]',
            f"ALTER TABLE {SOURCE} RENAME id TO n",
            "no column id",
        ),
        (
            "metadata_columns = [{name = 'by_', type = 'INT', value = '1'}]",
            f"ALTER TABLE {SOURCE} ADD COLUMN by_ INT",
            "has the name of another column",
        ),
        (
            "",
            "CREATE SCHEMA in__zed__eu__us__erp; "
            f"CREATE TABLE in__zed__eu__us__erp.orders AS FROM {SOURCE}; DROP TABLE {SOURCE}",
            "another model, in__zed__eu__us__crm__orders",
        ),
    ],
)
def test_a_change_that_would_stall_or_mix_a_copy_fails_it(bronze, keys, change, message):
    bronze.configure(keys=keys)
    bronze.run(*ZED)
    before = bronze.rows(COPY)
    bronze.sql(change)

    assert message in bronze.command("run", *ZED).stderr
    assert bronze.rows(COPY) == before


def test_a_source_that_is_gone_is_reported_and_so_is_reading_its_copy(bronze):
    bronze.model("total", f"SELECT sum(amount) FROM {COPY}")
    bronze.run("--all")
    bronze.sql(f"DROP TABLE {SOURCE}")

    answer = bronze.command("run", "--all")
    assert f"{SOURCE} is gone" in answer.stderr
    assert answer.code and "no model writes now" in answer.stderr


def test_a_model_cannot_take_the_table_of_a_copy(bronze):
    bronze.model("orders", "SELECT 1 AS id", schema="st_zed_eu_us")

    assert "write" in bronze.refused("run", "--all")
    assert "the pipeline bronze also writes" in bronze.refused("validate")


def test_one_table_fails_alone_and_resuming_copies_only_that(bronze):
    bronze.sql("ALTER TABLE in__amy__eu__crm.orders RENAME synced TO other")
    failed = bronze.command("run")
    assert (failed.code, failed.json["tables_copied"], failed.json["tables_failed"]) == (2, 2, 1)
    assert "in__amy__eu__crm.orders has no column synced" in failed.stderr

    bronze.sql(f"ALTER TABLE in__amy__eu__crm.orders RENAME other TO synced; {THIRD}")
    resumed = bronze.run("--resume-latest").json

    assert [materialization["tenant"] for materialization in resumed["materializations"]] == ["amy"]
    assert bronze.rows("st_amy_eu.orders", "id") == [(1,)]
    assert bronze.rows(COPY, "id") == [(1,), (2,)]


def test_pruning_leaves_out_only_what_has_not_changed(bronze):
    bronze.configure(keys='strategy = "full_refresh"\nprune_unchanged = true')
    bronze.run()
    bronze.sql(f"UPDATE {SOURCE} SET amount = 11 WHERE id = 1")

    answer = bronze.run().json

    assert (answer["tables_copied"], answer["tables_skipped"]) == (1, 2)
    assert bronze.rows(COPY, "amount") == [(11,), (20,)]
    assert bronze.run("--no-prune").json["tables_copied"] == 3


def test_a_watermark_is_repaired_from_its_table(bronze):
    bronze.run()
    bronze.sql(f"DELETE FROM {COPY} WHERE id = 2; DELETE FROM st_amy_eu.people")
    before, reconcile = watermarks(bronze), ("state", "reconcile-watermark", "--pipeline", "bronze")

    [shown] = bronze.command(*reconcile, "--table", f"shop.{COPY}", "--dry-run").json["watermarks"]
    assert (shown["previous"][:10], shown["watermark"][:10]) == ("2026-01-02", "2026-01-01")
    assert watermarks(bronze) == before

    assert bronze.command(*reconcile).code == 0
    assert watermarks(bronze) == {
        "shop.st_amy_eu.orders": "2026-01-01",
        f"shop.{COPY}": "2026-01-01",
    }
    assert "did you mean" in bronze.refused(*reconcile, "--table", "shop.st_zed_eu_us.order")


def test_a_branch_keeps_tenants_apart_and_production_as_it_was(bronze):
    bronze.command("branch", "create", "try")
    bronze.run("--branch", "try")

    names = ("people", "st_amy_eu__orders", "st_zed_eu_us__orders")
    assert bronze.copies() == {f"branch__try.{name}" for name in names}
    assert bronze.rows("branch__try.st_zed_eu_us__orders", "id") == [(1,), (2,)]
    assert watermarks(bronze) == {}


def test_a_plan_is_applied_unless_the_sources_are_others(bronze):
    plan = bronze.command("plan", *ZED).json
    assert [statement["target"] for statement in plan["statements"]] == [f"shop.{COPY}"]
    assert bronze.command("apply", plan["plan_id"]).code == 0
    assert bronze.copies() == {COPY}

    bronze.sql(f"CREATE TABLE in__zed__eu__us__crm.more AS FROM {SOURCE}")
    assert "have changed since the plan" in bronze.refused("apply", plan["plan_id"])


@pytest.mark.parametrize("own_pipeline", ["", '[pipeline.silver]\ntype = "transformation"'])
@pytest.mark.parametrize("flags", [["--all"], ["--dag"], ["--models", "models", "--all", *ZED]])
def test_the_models_are_built_afterwards(bronze, own_pipeline, flags):
    bronze.configure(own_pipeline)
    bronze.model("total", f"SELECT sum(amount) FROM {COPY}")
    bronze.run(*flags)
    bronze.sql(THIRD)

    answer = bronze.run(*flags)

    assert bronze.rows("total") == [(60,)]
    assert "warning" not in answer.stderr
    assert bronze.run("--model", "total", "--models", "models").built == {"total"}


def test_models_beside_the_only_pipeline_need_no_name_for_it(bronze):
    bronze.model("total", f"SELECT sum(amount) FROM {COPY}")

    assert bronze.run("--models", "models", *ZED).built == {"orders", "total"}
    assert bronze.run("--model", "total").built == {"total"}
    edges = {(edge["from"], edge["to"]) for edge in bronze.command("dag").json["edges"]}
    assert ("load:in__zed__eu__us__crm__orders", "transformation:total") in edges
