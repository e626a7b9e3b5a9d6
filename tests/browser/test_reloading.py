"""The local loop under the real `dagster dev`, with no click on Reload. It needs no browser."""

from rocky_dagster import RockyResource
from tests.browser.server import serving
from tests.harness import ORDERS, THIRD_ORDER, Sandbox

DEFINITIONS = """
import dagster as dg
from rocky_dagster import *

project = RockyProject("shop")
often = {"default_status": dg.DefaultSensorStatus.RUNNING, "minimum_interval_seconds": 5}
sensors = [rocky_source_sensor(project, **often), rocky_history_sensor(project, **often)]
defs = rocky_definitions(project, sensors=sensors, operations=False)
"""
LOCATION = """{ workspaceOrError { ... on Workspace { locationEntries {
    updatedTimestamp locationOrLoadError { __typename }
} } } }"""
RUNS = "{ runsOrError { ... on Runs { results { status } } } }"
NOTES = """{ assetNodes { assetObservations { description } } }"""


def test_a_saved_file_reloads_the_location_and_stays_a_draft(tmp_path):
    shop = Sandbox(tmp_path / "shop")
    shop.sql(ORDERS)
    shop.model("total", "SELECT sum(amount) AS n FROM raw.orders")
    shop.model("tally", "SELECT count(*) AS n FROM raw.orders")
    (tmp_path / "definitions.py").write_text(DEFINITIONS)

    with serving(tmp_path, ["--python-file=definitions.py"]) as server:

        def location():
            return server.query(LOCATION)["workspaceOrError"]["locationEntries"][0]

        def wait_for_runs(count):
            def statuses():
                return [run["status"] for run in server.query(RUNS)["runsOrError"]["results"]]

            server.wait_for(f"{count} runs", lambda: statuses() == ["SUCCESS"] * count)

        def wait_for(**statuses):
            server.wait_for(statuses, lambda: statuses.items() <= server.staleness().items())

        def query(sql):
            with RockyResource(project=shop.root).connect() as connection:
                return connection.execute(sql).fetchall()

        # Nothing that a load or a run writes reloads it.
        loaded = location()
        wait_for_runs(1)
        assert location() == loaded

        shop.model("total", "SELECT 2 * sum(amount) AS n FROM raw.orders")
        wait_for(total="STALE", tally="FRESH")
        query(THIRD_ORDER)
        wait_for_runs(2)
        assert query("FROM total, tally") == [(30, 3)]
        [note] = (
            seen["description"]
            for node in server.query(NOTES)["assetNodes"]
            for seen in node["assetObservations"]
        )
        assert "shop/main/total was left out" in note and "materialize total yourself" in note

        # It outlives definitions that fail before they name the project.
        (tmp_path / "definitions.py").write_text("no_such_name")
        is_broken = {"__typename": "PythonError"}
        server.wait_for("the error", lambda: location()["locationOrLoadError"] == is_broken)
        shop.model("extra", "SELECT n FROM total")
        shop.run("--model", "total", "--model", "extra")
        (tmp_path / "definitions.py").write_text(DEFINITIONS)
        wait_for(total="FRESH", extra="FRESH")
        assert query("FROM extra") == [(120,)]
