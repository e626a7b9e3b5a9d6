"""Materializing a dbt project's assets, on a real instance."""

import os
import signal
import subprocess
import sys
import time

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyResource, rocky_assets, rocky_definitions
from rocky_engine.adapters.locks import is_locked
from tests.dagster_integration.assets.conftest import instance, stored_instance
from tests.dagster_integration.assets.support import (
    QUIET,
    decisions,
    definitions,
    events,
    materialize,
)
from tests.dagster_integration.assets.test_lifecycle import CANCELLED
from tests.harness import THIRD_ORDER
from tests.interrupting import ENDLESS

__all__ = ["instance", "keeps_every_parse", "stored_instance"]

TESTS = """
sources:
  - name: raw
    tables:
      - name: orders
        columns: [{name: customer, data_tests: [not_null]}]
models:
  - name: staged
    columns: [{name: id, data_tests: [unique]}]
  - name: totals
    columns:
      - name: customer
        data_tests:
          - relationships: {name: known, arguments: {to: "ref('staged')", field: customer}}
"""
STAGED, TOTALS = dg.AssetKey("staged"), dg.AssetKey("totals")
UNIQUE, KNOWN = dg.AssetCheckKey(STAGED, "unique_staged_id"), dg.AssetCheckKey(TOTALS, "known")


@pytest.fixture(autouse=True)
def keeps_every_parse(monkeypatch):
    """Even that of files which were written a moment before, as they are here."""
    monkeypatch.setattr("rocky_engine.loaders.dbt.cache._TICK_NS", 0)


def add_models(shop):
    shop.model("staged", "select * from {{ source('raw', 'orders') }}")
    shop.model(
        "totals", "select customer, sum(amount) as total from {{ ref('staged') }} group by 1"
    )
    shop.write("models/sources.yml", TESTS)


def checks(result):
    found = [(e.check_name, e.passed) for e in result.get_asset_check_evaluations()]
    assert len(found) == len(dict(found))
    return dict(found)


def failure(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.error.to_string()


def subset(defs, instance, assets=(), checks=()):
    job = defs.resolve_implicit_global_asset_job_def()
    job = job.get_subset(asset_selection={*assets}, asset_check_selection={*checks})
    return job.execute_in_process(instance=instance, run_config=QUIET, raise_on_error=False)


def origins(lineage, column):
    return [(d.asset_key.to_user_string(), d.column_name) for d in lineage.deps_by_column[column]]


def test_a_skip_keeps_the_version_and_lineage_comes_with_the_first_run(shop, instance):
    add_models(shop)
    defs = definitions(shop, skip_unchanged=True)
    first = materialize(defs, instance)
    assert decisions(first) == {"staged": "build", "totals": "build"}
    assert checks(first) == {"unique_staged_id": True, "known": True}
    staged, totals = events(first)["staged"], events(first)["totals"]
    assert origins(staged["dagster/column_lineage"], "id") == [("raw/orders", "id")]
    assert origins(totals["dagster/column_lineage"], "total") == [("staged", "amount")]
    assert [c.name for c in totals["dagster/column_schema"].columns] == ["customer", "total"]
    loaded = definitions(shop).resolve_asset_graph().get(TOTALS).metadata
    assert origins(loaded["dagster/column_lineage"], "total") == [("staged", "amount")]

    shop.sql("UPDATE raw.orders SET id = 7 WHERE id = 1")
    second = materialize(defs, instance)
    assert decisions(second) == {"staged": "build", "totals": "skip"}
    assert checks(second) == checks(first)
    for name in ("dagster/data_version", "dagster/column_lineage", "dagster/row_count"):
        assert events(second)["totals"][name] == totals[name]
    assert events(second)["staged"]["dagster/data_version"] != staged["dagster/data_version"]
    assert shop.rows("totals") == [("a", 10), ("b", 20)]


def test_exactly_the_selected_checks_run(shop, instance):
    add_models(shop)
    defs = definitions(shop)
    shop.sql("UPDATE raw.orders SET id = 1")
    # dbt's own rule would add the test of `totals`, which has no table yet.
    unchecked = subset(defs, instance, [STAGED])
    assert unchecked.success and not checks(unchecked)

    alone = subset(defs, instance, checks=[UNIQUE])
    assert (checks(alone), decisions(alone)) == ({"unique_staged_id": False}, {})

    held = materialize(defs, instance, raise_on_error=False)
    assert (checks(held), decisions(held)) == ({"unique_staged_id": False}, {"staged": "build"})
    assert "Not run: totals" in failure(held)
    assert any("no result: known" in e.user_message for e in instance.all_logs(held.run_id))
    assert "main.totals" not in shop.tables()


def test_source_tests_and_functions_go_with_a_model_and_namesakes_are_two_checks(shop, instance):
    add_models(shop)
    shop.sql("UPDATE raw.orders SET customer = NULL")
    shop.write("functions/one.sql", "1")
    shop.write("functions/one.yml", "functions: [{name: one, returns: {data_type: int}}]")
    shop.write(
        "macros/functions.sql",
        "{% macro duckdb__scalar_function_sql(name) %}"
        "create macro {{ name }}() as {{ model.compiled_code }} {% endmacro %}",
    )
    shop.model("a", "select {{ function('one') }}() as n")
    shop.write(
        "tests/generic/holds.sql",
        "{% test holds(model, c) %} from {{ model }} where not {{ c }} {% endtest %}",
    )
    tests = "[{holds: {arguments: {c: n > 0}}}, {holds: {arguments: {c: n < 0}}}]"
    shop.write("models/a.yml", f"models: [{{name: a, data_tests: {tests}}}]")
    result = materialize(
        definitions(shop), instance, dg.AssetKey("a"), STAGED, raise_on_error=False
    )
    assert sorted(checks(result).values()) == [False, True]
    assert "source_not_null_raw_orders_customer failed" in failure(result)
    assert shop.rows("a") == [(1,)] and "main.staged" not in shop.tables()


def shop_job(root):
    job = dg.define_asset_job("shop", executor_def=dg.in_process_executor)
    return rocky_definitions(root, jobs=[job], operations=False).resolve_job_def("shop")


def test_a_failure_has_dbts_words_and_reexecution_builds_only_the_rest(shop, stored_instance):
    add_models(shop)
    shop.model("staged", "from {{ source('raw', 'orders') }}", materialized="incremental")
    shop.model("totals", "select customer, amount * rate from {{ ref('staged') }}, raw.rates")
    job = dg.build_reconstructable_job(__name__, "shop_job", (str(shop.root),))
    with dg.execute_job(job, stored_instance, run_config=QUIET) as failed:
        assert "Runtime Error in model totals" in failure(failed)
        assert decisions(failed) == {"staged": "build"}
    shop.sql("CREATE TABLE raw.rates AS SELECT 2 AS rate")

    again = dg.ReexecutionOptions.from_failure(failed.run_id, stored_instance)
    with dg.execute_job(job, stored_instance, reexecution_options=again) as result:
        assert decisions(result) == {"staged": "skip", "totals": "build"}
        assert checks(result) == {"unique_staged_id": True, "known": True}
    assert shop.rows("totals") == [("a", 20), ("b", 40)]  # a second append would double them


def test_cancelling_a_run_stops_dbt_which_has_held_the_lock(shop, stored_instance):
    shop.model("staged", "from {{ source('raw', 'orders') }}")
    shop.model("totals", f"select 1 from {{{{ ref('staged') }}}}, ({ENDLESS}) e where e.id > 0")
    rocky = RockyResource(project=shop.root)
    home = {"DAGSTER_HOME": stored_instance.root_directory}
    command = [sys.executable, "-c", CANCELLED, __name__, shop.root]
    with subprocess.Popen(command, env=os.environ | home) as process:
        try:
            while not stored_instance.get_latest_materialization_event(STAGED):
                assert process.poll() is None
                time.sleep(0.1)
            assert is_locked(shop.database)
            process.send_signal(signal.SIGINT)
            process.wait(120)
        finally:
            process.kill()
    with rocky.connect() as connection:
        assert connection.execute("SHOW TABLES").fetchall() == [("staged",)]


@dg.asset(key=["py", "copy"], deps=[STAGED])
def copy(rocky: RockyResource):
    with rocky.connect() as connection:
        connection.execute("CREATE SCHEMA py; CREATE TABLE py.copy AS FROM staged")


def test_a_test_waits_for_the_models_below_a_python_asset(shop, instance):
    add_models(shop)
    shop.write("models/py.yml", "sources: [{name: py, tables: [{name: copy}]}]")
    shop.model("last", "from {{ source('py', 'copy') }}")
    shop.write("models/sources.yml", TESTS.replace("ref('staged')", "ref('last')"))
    of_staged = "{{ config(meta={'dagster': {'ref': {'name': 'staged'}}}) }}"
    shop.write(
        "tests/same.sql", of_staged + "from {{ ref('staged') }} except from {{ ref('last') }}"
    )
    result = materialize(definitions(shop, assets=[copy]), instance)
    assert checks(result) == {"unique_staged_id": True, "known": True}
    assert shop.rows("last", "id") == [(1,), (2,)]
    assert "test.shop.same" in (shop.root / "target/run_results.json").read_text()


def test_a_partition_is_the_window_of_a_microbatch_model(shop, instance):
    shop.write(
        "models/sources.yml",
        "sources: [{name: raw, tables: [{name: orders, config: {event_time: updated_at}}]}]",
    )
    batches = {"event_time": "updated_at", "begin": "2026-01-01", "batch_size": "day"}
    strategy = {"materialized": "incremental", "incremental_strategy": "microbatch"}
    shop.model("daily", "from {{ source('raw', 'orders') }}", **strategy, **batches)
    shop.sql(THIRD_ORDER)
    project = RockyProject(shop.root)

    @rocky_assets(project=project, partitions_def=dg.DailyPartitionsDefinition("2026-01-01"))
    def models(context, rocky: RockyResource):
        yield from rocky.run(context)

    defs = dg.Definitions([models], resources={"rocky": RockyResource(project=project)})
    materialize(defs, instance, partition_key="2026-01-02")
    assert shop.rows("daily", "id") == [(2,)]


def test_a_model_that_moves_to_rocky_keeps_its_key_and_its_tests(shop, instance):
    add_models(shop)
    (shop.root / "models/staged.sql").unlink()
    shop.configure('models = "rocky_models/**"')
    shop.write("rocky_models/staged.sql", "select id, customer, amount from raw.orders")
    shop.write("rocky_models/staged.toml", '[[tests]]\ntype = "not_null"\ncolumn = "id"')
    defs = definitions(shop)
    assert defs.resolve_asset_graph().get(STAGED).parent_keys == {dg.AssetKey(["raw", "orders"])}
    result = materialize(defs, instance)
    assert shop.rows("totals") == [("a", 10), ("b", 20)]
    assert {*checks(result)} == {"unique_staged_id", "not_null_id", "quality", "known"}

    shop.sql("UPDATE staged SET id = NULL WHERE id = 1")
    alone = subset(defs, instance, checks=[UNIQUE, dg.AssetCheckKey(STAGED, "not_null_id")])
    assert checks(alone) == {"unique_staged_id": True, "not_null_id": False}

    @rocky_assets(project=RockyProject(shop.root), select="source:raw+1")
    def readers(): ...

    assert readers.keys == {STAGED}


def test_a_move_changes_nothing_that_dbts_yaml_says_of_the_asset(shop):
    def described():
        graph = definitions(shop).resolve_asset_graph()
        [key] = graph.get(TOTALS).parent_keys
        node = graph.get(key)
        tags = {name for name in node.tags if not name.startswith("dagster/")}
        is_eager = node.automation_condition is not None
        return key.path, node.group_name, node.owners, tags, node.description[:6], is_eager

    add_models(shop)
    shop.write("models/docs.md", "{% docs about %}Orders{% enddocs %}")
    entry = """
  - name: staged
    description: "{{ doc('about') }}"
    config:
      tags: [nightly]
      group: finance
      meta: {dagster: {asset_key: [marts, clean], auto_materialize_policy: {type: eager}}}
"""
    groups = "groups: [{name: finance, owner: {email: fin@example.com}}]\n"
    shop.write("models/sources.yml", TESTS.replace("\n  - name: staged\n", entry) + groups)
    expected = (["marts", "clean"], "finance", ["fin@example.com"], {"nightly"}, "Orders", True)
    assert described() == expected

    (shop.root / "models/staged.sql").unlink()
    shop.configure('models = "rocky_models/**"')
    shop.write("rocky_models/staged.sql", "select id, customer, amount from raw.orders")
    assert described() == expected
