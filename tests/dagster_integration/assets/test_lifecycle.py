"""Automation, cancelling, re-execution and edits, on a real instance."""

import os
import signal
import subprocess
import sys
import time

import dagster as dg
import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run

from rocky_dagster import RockyProject, eager_on_change, rocky_definitions
from tests.dagster_integration.assets.support import (
    QUIET,
    decisions,
    definitions,
    events,
    key,
    materialize,
)
from tests.harness import THIRD_ORDER
from tests.interrupting import ENDLESS


def shop_job(root):
    job = dg.define_asset_job(
        "shop",
        dg.AssetSelection.key_prefixes(["shop", "main"]),
        executor_def=dg.in_process_executor,
    )
    defs = rocky_definitions(RockyProject(root), jobs=[job], operations=False)
    return defs.resolve_job_def("shop")


@pytest.fixture
def job(shop):
    shop.configure()
    return dg.build_reconstructable_job(__name__, "shop_job", (str(shop.root),))


def test_the_automation_condition_ignores_a_skip(shop, instance):
    @dg.asset(deps=[key("report")], automation_condition=eager_on_change())
    def export(): ...

    defs, cursor, requested = definitions(shop, assets=[export]), None, []
    materialize(defs, instance)
    for change in (None, None, THIRD_ORDER):
        if change:
            shop.sql(change)
        materialize(defs, instance, key("orders"), key("report"))
        tick = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = tick.cursor
        requested.append(tick.total_requested)
    assert requested == [0, 0, 1]


@pytest.mark.parametrize("is_changed", [False, True])
def test_reexecution_from_failure_builds_what_is_left_or_changed(
    shop, stored_instance, job, is_changed
):
    shop.configure("[run]\nskip_unchanged = true")
    shop.model("orders", "FROM raw.orders", '[[tests]]\ntype = "unique"\ncolumn = "id"')
    shop.model("report", "SELECT sum(amount * rate) AS total FROM orders, raw.rates")
    shop.sql("CREATE TABLE raw.rates AS SELECT 'two' AS rate")
    with dg.execute_job(job, stored_instance, run_config=QUIET) as failed:
        assert decisions(failed) == {"orders": "build"}
    shop.sql(f"CREATE OR REPLACE TABLE raw.rates AS SELECT 2 AS rate; {THIRD_ORDER * is_changed}")

    again = dg.ReexecutionOptions.from_failure(failed.run_id, stored_instance)
    with dg.execute_job(
        job, stored_instance, reexecution_options=again, raise_on_error=True
    ) as result:
        assert decisions(result) == {"orders": "build" if is_changed else "skip", "report": "build"}
        version = "dagster/data_version"
        shown = events(result)["orders"]
        assert (shown[version] != events(failed)["orders"][version]) == is_changed
        assert shown["dagster/column_schema"].columns[0].type == "INTEGER"
        assert (len(shown["rocky/history"].records), shown["rocky/health_score"]) == (2, 1)
        assert {evaluation.check_name for evaluation in result.get_asset_check_evaluations()} == {
            "unique_id",
            "quality",
        }
    assert shop.rows("report") == [(120 if is_changed else 60,)]


def test_reexecuting_all_steps_builds_everything(shop, stored_instance, job):
    shop.model("report", "SELECT error('no') FROM orders")
    with dg.execute_job(job, stored_instance, run_config=QUIET) as failed:
        again = dg.ReexecutionOptions(parent_run_id=failed.run_id)
    with dg.execute_job(job, stored_instance, reexecution_options=again) as result:
        assert decisions(result) == {"orders": "build"}


def test_reexecution_builds_a_model_again_that_was_edited_since(shop, stored_instance, job):
    shop.model("report", "SELECT sum(amount * rate) AS total FROM orders")
    with dg.execute_job(job, stored_instance, run_config=QUIET) as failed:
        assert not failed.success
    shop.model("orders", "SELECT amount, 3 AS rate FROM raw.orders")
    again = dg.ReexecutionOptions.from_failure(failed.run_id, stored_instance)
    with dg.execute_job(job, stored_instance, reexecution_options=again, raise_on_error=True):
        assert shop.rows("report") == [(90,)]


CANCELLED = """
import sys
import dagster as dg
from dagster._utils.interrupts import capture_interrupts

# As in the process that Dagster starts for a run.
with capture_interrupts():
    job = dg.build_reconstructable_job(sys.argv[1], "shop_job", (sys.argv[2],))
    dg.execute_job(job, dg.DagsterInstance.get())
"""


def test_cancelling_a_run_stops_its_query(shop, stored_instance, job):
    shop.model("report", f"SELECT * FROM orders, ({ENDLESS})")
    home = {"DAGSTER_HOME": stored_instance.root_directory}
    command = [sys.executable, "-c", CANCELLED, __name__, shop.root]
    with subprocess.Popen(command, env=os.environ | home) as process:
        try:
            while not stored_instance.get_latest_materialization_event(key("orders")):
                assert process.poll() is None
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            process.wait(60)
        finally:
            process.kill()
    assert shop.tables() == {"raw.orders", "main.orders"}
    assert [run["status"] for run in shop.command("history").json["runs"]] == ["PartialFailure"]


def test_a_run_planned_on_an_old_graph_says_to_reload(shop, instance, job):
    def warnings(planned):
        run = instance.create_run_for_job(planned, run_config=QUIET)
        assert execute_run(InMemoryJob(shop_job(shop.root)), run, instance).success
        return [e.user_message for e in instance.all_logs(run.run_id) if e.level == 30]

    loaded = shop_job(shop.root)
    shop.model("report", "SELECT max(amount) AS total FROM orders")
    assert warnings(loaded) == []
    assert shop.rows("report") == [(20,)]
    shop.model("report", "SELECT min(amount) AS total FROM raw.orders")
    [warning] = warnings(loaded)
    assert warning.endswith("reload the code location")


@pytest.mark.parametrize("changed", ["parent", "source"])
def test_reexecution_builds_a_model_again_whose_input_is_newer(shop, stored_instance, job, changed):
    shop.model("broken", "SELECT error('no') FROM report")
    shop.run("--model", "orders")
    chosen = [key("report"), key("broken"), *([key("orders")] if changed == "source" else [])]
    with dg.execute_job(job, stored_instance, run_config=QUIET, asset_selection=chosen) as failed:
        assert shop.rows("report") == [(30,)]
    shop.model("broken", "FROM report")
    shop.sql(THIRD_ORDER)
    if changed == "parent":
        shop.run("--model", "orders")
    else:
        stored_instance.report_runless_asset_event(dg.AssetMaterialization(key("orders", "raw")))

    again = dg.ReexecutionOptions.from_failure(failed.run_id, stored_instance)
    with dg.execute_job(
        job, stored_instance, reexecution_options=again, asset_selection=chosen, raise_on_error=True
    ):
        assert shop.rows("report") == shop.rows("broken") == [(60,)]
