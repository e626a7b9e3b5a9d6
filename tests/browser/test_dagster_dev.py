"""A first hour with the example, in a browser. Its steps build on each other."""

import re
import subprocess

from playwright.sync_api import expect

from rocky_dagster import RockyResource
from tests.browser.screenshots import take_screenshots
from tests.browser.server import BIN

MODEL = ["flights", "marts", "route_summary"]
MODEL_PAGE = "/assets/" + "/".join(MODEL)
ASSET_JOB = "__ASSET_JOB"
PREVIEW_JOB = "rocky_flights_preview"
OUTSIDE_JOB = "rocky_flights_outside_run"
TABLES = ("information_schema.tables", "table_schema, table_name")

RUNS = """{ runsOrError { ... on Runs {
    results { id status jobName runConfig tags { key value } }
} } }"""
STATUS = """{ assetNodes {
    assetKey { path }
    dataVersion
    assetMaterializations(limit: 1) { runId }
    assetChecksOrError { ... on AssetChecks { checks {
        name executionForLatestMaterialization { runId status }
    } } }
} }"""
PAGES = """{ assetNodes {
    assetKey { path }
    description
    staleStatus
    metadataEntries { label }
    assetMaterializations(limit: 1) { metadataEntries { label } }
    assetChecksOrError { ... on AssetChecks { checks {
        name executionForLatestMaterialization { status }
    } } }
} }"""
BACKFILLS = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"
LATEST_RUN = """query($key: AssetKeyInput!) {
    assetsLatestInfo(assetKeys: [$key]) { latestRun { id status } }
}"""


def test_build_skip_defer_and_the_local_loop(server, page, pytestconfig):
    # The example's morning run must not start in the middle of this.
    hold = [BIN / "rocky", "state", "schedule", "pause", "flights"]
    subprocess.run(hold, cwd=server.project, check=True, capture_output=True)

    # The graph has the models among the seed and the Python assets.
    page.goto("/asset-groups")
    for group in ("raw", "seeds", "staging", "core", "marts", "forecast", "punctuality"):
        expect(page.get_by_role("button", name=re.compile(f"{group} {group}$"))).to_be_visible()
    page.goto(f"{MODEL_PAGE}?view=lineage&lineageScope=upstream&lineageDepth=3")
    for asset in ("airports", "regions", "stg_flights", "fct_flights", "route_summary"):
        expect(page.locator("foreignObject").get_by_text(asset, exact=True)).to_be_visible()

    # "Materialize all" builds it all, in a backfill because some models have partitions.
    page.goto("/asset-groups")
    page.get_by_role("button", name=re.compile("Materialize all")).click()
    dialog = page.get_by_role("dialog").filter(has_text="Launch runs to materialize")
    launch = dialog.get_by_role("button", name="Launch backfill")
    expect(launch).to_be_enabled()
    expect(dialog.get_by_text(re.compile("error", re.IGNORECASE))).to_have_count(0)
    launch.click()
    assert server.wait_for("the backfill", lambda: backfill_end(server)) == "COMPLETED_SUCCESS"
    first = {"rocky/decision": "build", "rocky/reason": "no earlier successful build is recorded"}
    expect_metadata(page, first)
    expect_no_alarm(server, page)

    # Above the model there are no partitions, so this takes one run. It skips every model.
    page.goto(f"{MODEL_PAGE}?view=lineage&lineageScope=upstream&lineageDepth=5")
    materialize(server, page, "Materialize all")
    expect_metadata(page, {"rocky/decision": "skip", "rocky/reason": "logic and inputs unchanged"})
    server.wait_for("every run to end", lambda: all(map(has_ended, runs(server))))
    if folder := pytestconfig.getoption("screenshots"):
        take_screenshots(page, folder)

    # The daemon builds each edit beside production. The first fails a check, which must not show.
    before = production(server)
    routes = rows(server, "marts.route_summary")
    tables = set(rows(server, *TABLES))
    expect_checks_to_pass(page)
    failed = edit(server, "round(100 * avg(flights.is_on_time::INTEGER), 1)", "NULL::DOUBLE")
    assert failed["status"] == "FAILURE"
    assert set(rows(server, *TABLES)) == tables
    assert production(server) == before

    preview = edit(server, "NULL::DOUBLE", "round(100 * avg(flights.is_on_time::INTEGER))")
    assert preview["status"] == "SUCCESS"
    page.goto(f"{MODEL_PAGE}?view=events")
    expect(page.get_by_text("flights.dev_marts.route_summary", exact=True)).to_be_visible()
    assert set(rows(server, *TABLES)) == tables | {("dev_marts", "route_summary")}
    edited = rows(server, "dev_marts.route_summary")
    assert len(edited) == len(routes)
    assert edited != routes
    assert all(on_time_pct.is_integer() for *_, on_time_pct in edited)
    assert production(server) == before
    expect_metadata(page, {"rocky/decision": "skip", "rocky/table": "flights.marts.route_summary"})
    expect_checks_to_pass(page)

    # The saved file has reloaded the definitions, and a click runs the new SQL.
    server.wait_for("the edit to show", lambda: server.staleness()["route_summary"] == "STALE")
    page.goto(MODEL_PAGE)
    materialize(server, page, "Materialize")
    expect_metadata(page, {"rocky/decision": "build", "rocky/reason": "logic changed"})
    assert rows(server, "marts.route_summary") == edited

    # A misspelt column in the ephemeral model that it reads. The run's page says where it is.
    broken = server.project / "models" / "core" / "completed_flights.sql"
    broken.write_text(broken.read_text().replace("air_minutes", "air_minuts"))
    line = broken.read_text().splitlines().index("    air_minuts,") + 1
    page.goto(MODEL_PAGE)
    run = materialize(server, page, "Materialize", "FAILURE")
    page.goto(f"/runs/{run['id']}")
    expect(page.get_by_text(f"models/core/completed_flights.sql:{line}: ").first).to_be_visible()
    expect(page.get_by_text(f"{line} | air_minuts,").first).to_be_visible()
    assert rows(server, "marts.route_summary") == edited

    # A failure in a terminal turns the status of an asset that Dagster last saw built.
    command = [BIN / "rocky", "run", "--model", "fleet_age"]
    assert subprocess.run(command, cwd=server.project, capture_output=True, check=False).returncode
    [outside] = server.wait_for("the history sensor", lambda: runs(server, OUTSIDE_JOB))
    page.goto("/assets/flights/marts/fleet_age?view=lineage&lineageScope=upstream&lineageDepth=1")
    expect(page.locator("foreignObject").get_by_text("Failed", exact=True)).to_be_visible()
    page.goto(f"/runs/{outside['id']}")
    expect(page.get_by_text(f"models/core/completed_flights.sql:{line}: ").first).to_be_visible()


def backfill_end(server):
    found = server.query(BACKFILLS)["partitionBackfillsOrError"]["results"]
    return next((b["status"] for b in found if b["status"] != "REQUESTED"), None)


def expect_no_alarm(server, page):
    """Every asset is built and described, every check has passed, and nothing is reported."""

    def assets():
        found = server.query(PAGES)["assetNodes"]
        return all(asset["assetMaterializations"] for asset in found) and found

    for asset in server.wait_for("the sensors' first ticks", assets):
        [built] = asset["assetMaterializations"]
        labels = {entry["label"] for entry in built["metadataEntries"] + asset["metadataEntries"]}
        assert asset["description"] and {"dagster/row_count", "dagster/column_schema"} <= labels, (
            asset
        )
        assert not {"rocky/alerts", "rocky/over_budget", "rocky/incidents"} & labels, asset
        assert asset["staleStatus"] != "STALE", asset
        for check in asset["assetChecksOrError"]["checks"]:
            assert check["executionForLatestMaterialization"] == {"status": "SUCCEEDED"}, check
    page.goto("/assets/flights/core/fct_flights?view=checks")
    expect(page.get_by_text("Succeeded", exact=True).nth(3)).to_be_visible()
    expect(page.get_by_text(re.compile("^(Failed|Warning|Warn)$"))).to_have_count(0)


def materialize(server, page, label, status="SUCCESS"):
    known = len(runs(server, ASSET_JOB))
    page.get_by_role("button", name=re.compile(f"{label}$")).click()
    run = next_run(server, ASSET_JOB, known)
    assert run["status"] == status
    return run


def edit(server, old, new):
    """Save an edit to the model, and give the run with which the defer sensor answers."""
    known = len(runs(server, PREVIEW_JOB))
    path = server.project / "models" / "marts" / "route_summary.sql"
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    run = next_run(server, PREVIEW_JOB, known)
    assert {"key": "dagster/sensor_name", "value": "rocky_flights_defer_sensor"} in run["tags"]
    assert run["runConfig"]["ops"]["preview"]["config"]["models"] == ["route_summary"]
    return run


def runs(server, job=None):
    """Oldest first."""
    found = reversed(server.query(RUNS)["runsOrError"]["results"])
    return [run for run in found if job in (None, run["jobName"])]


def has_ended(run):
    return run["status"] in ("SUCCESS", "FAILURE", "CANCELED")


def next_run(server, job, known):
    return server.wait_for(
        f"a run of {job}", lambda: next(filter(has_ended, runs(server, job)[known:]), None)
    )


def expect_metadata(page, values):
    page.goto(MODEL_PAGE)
    for key, value in values.items():
        row = page.get_by_role("row").filter(has=page.get_by_text(key, exact=True))
        expect(row.get_by_role("cell").last).to_contain_text(value)


def expect_checks_to_pass(page):
    page.goto(f"{MODEL_PAGE}?view=checks")
    expect(page.get_by_text("Checks (3)")).to_be_visible()
    expect(page.get_by_text("Succeeded", exact=True).nth(2)).to_be_visible()
    expect(page.get_by_text("Failed", exact=True)).to_have_count(0)


def production(server):
    """The edited model's table, and all that Dagster holds true of the assets and their checks."""
    return (
        rows(server, "marts.route_summary"),
        server.query(STATUS),
        server.query(LATEST_RUN, key={"path": MODEL}),
    )


def rows(server, table, columns="*"):
    with RockyResource(project=server.project).connect() as connection:
        return connection.execute(f"SELECT {columns} FROM {table} ORDER BY ALL").fetchall()
