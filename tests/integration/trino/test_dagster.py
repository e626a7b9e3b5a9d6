"""Sensors, holds and cancelling on a server, where PostgreSQL has the state and the locks."""

import json
import os
import signal
import subprocess
import sys
import time

import dagster as dg

from rocky_dagster import RockyProject, rocky_definitions
from tests.dagster_integration.assets.conftest import stored_instance
from tests.dagster_integration.assets.support import decisions
from tests.dagster_integration.sensors.support import (
    POSITIVE,
    Daemon,
    materializations,
    names,
    values,
)
from tests.features.scheduling.deployment import Deployment
from tests.integration.trino.test_faults import ENDLESS, queries

__all__ = ["stored_instance"]

TOTAL = "SELECT sum(amount) AS n FROM orders"
LAUNCHER = """
import json, sys
import dagster as dg
from dagster._utils.interrupts import capture_interrupts

# As in the process that Dagster starts for a run.
with capture_interrupts():
    job = dg.build_reconstructable_job(sys.argv[1], "models_job", (sys.argv[2],))
    dg.execute_job(job, dg.DagsterInstance.get(), tags=json.loads(sys.argv[3]))
"""


def models_job(root):
    job = dg.define_asset_job("models", executor_def=dg.in_process_executor)
    return rocky_definitions(RockyProject(root), jobs=[job]).resolve_job_def("models")


def test_no_work_is_lost_to_a_cancellation_a_pause_or_a_failed_check(
    site, postgres, postgres_url, stored_instance
):
    instance = stored_instance
    site.configure(f"""
        [pipeline.main.schedule]
        cron = "0 * * * *"
        [state]
        backend = "postgres"
        url = "{postgres_url}"
        [run]
        metrics = false
    """)
    site.model("orders", "SELECT id, amount FROM raw.orders", POSITIVE)
    site.model("total", TOTAL)
    defs = rocky_definitions(site.root)
    orders, total = (dg.AssetKey([site.catalog, "main", name]) for name in ("orders", "total"))
    sources, edits, history = (
        Daemon(instance, defs, f"rocky_main_{name}_sensor")
        for name in ("source", "defer", "history")
    )

    # The source sensor's first run is cancelled in its second model.
    [request] = sources.tick().run_requests
    marked = f"supplier.comment LIKE '%x{site.root.parent.name}%'"
    site.model("total", f"{ENDLESS} CROSS JOIN orders WHERE {marked}")
    command = [sys.executable, "-c", LAUNCHER, __name__, site.root, json.dumps(request.tags)]
    home, deadline = {"DAGSTER_HOME": instance.root_directory}, time.monotonic() + 300
    with subprocess.Popen(command, env=os.environ | home) as process:
        try:
            while not (materializations(instance, orders) and queries(site, "RUNNING")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.5)
            [run] = instance.get_runs()
            assert sources.skip_message() == f"Waiting for run {run.run_id}."
            assert "a run holds the warehouse" in edits.skip_message()
            instance.report_run_canceling(run)
            process.send_signal(signal.SIGINT)
            process.wait(120)
        finally:
            process.kill()
    assert instance.get_run_by_id(run.run_id).status is dg.DagsterRunStatus.CANCELED
    assert queries(site, "FAILED") == [("USER_CANCELED",)]
    assert site.tables() == {"raw.orders", "main.orders"}

    site.model("total", TOTAL)
    assert decisions(sources.tick_and_launch()) == {"total": "build"}
    assert site.rows("main.total") == [(30,)]
    assert sources.skip_message() == "No source has changed."

    # A pause from the terminal holds the schedule, and a run from there shows on its asset.
    schedule = Deployment(site, instance)
    assert site.command("state", "schedule", "pause", "main").code == 0
    held = schedule.tick()
    assert "paused" in held.skip_message and postgres.password not in held.skip_message
    outside = site.run("--model", "total").json["run_id"]
    history.tick()
    assert values(materializations(instance, total), "rocky/run_id")[-1] == outside
    assert site.command("state", "schedule", "resume", "main").code == 0
    assert schedule.tick().run_requests

    # An edit is previewed beside production.
    assert edits.skip_message() == "No model differs from production."
    site.model("total", TOTAL.replace("sum", "max"))
    assert edits.tick_and_launch().success
    assert site.rows("branch__preview.total") == [(20,)]

    # A failed check holds back the model and its reader, and the sensor asks for both again.
    site.add_order((3, "c", -1, "2026-01-03 00:00:00"))
    assert not sources.tick_and_launch(raise_on_error=False).success
    assert (site.rows("main.orders", "id"), site.rows("main.total")) == ([(1,), (2,)], [(30,)])
    assert [names(request) for request in sources.tick().run_requests] == [["orders", "total"]]
