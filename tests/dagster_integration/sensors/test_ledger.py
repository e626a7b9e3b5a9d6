import json
from datetime import UTC, datetime
from socket import gethostname
from threading import Event

import dagster as dg
import pytest

from rocky_dagster import rocky_definitions, rocky_ledger_sensor
from rocky_engine.adapters.locks import locked
from rocky_engine.state import tables
from rocky_engine.state.store import open_store
from tests.dagster_integration.assets.support import key
from tests.dagster_integration.sensors.support import (
    Daemon,
    load,
    materializations,
    observations,
    values,
)
from tests.features.reports.made_up_runs import record
from tests.run.faults.dying import kill_at

RUNS = dg.AssetKey("rocky_main_runs")
BREACH = {"limit_type": "max_usd", "limit": 1, "actual": 2, "on_breach": "error"}


@pytest.fixture
def heard():
    return []


@pytest.fixture
def start(shop, instance, heard):
    def start(on_incident=lambda context, incident: heard.append(incident)):
        daemon = Daemon(instance, *load(shop, rocky_ledger_sensor, on_incident=on_incident))
        daemon.tick()
        return daemon

    return start


def begin(shop, run_id, **fields):
    now = datetime.now(UTC)
    record(shop, run_id, **{"status": None, "started_at": now, "hostname": gethostname()} | fields)


def end_over_budget(shop, run_id):
    ended = {"status": "Success", "finished_at": datetime.now(UTC), "budget_breaches": [BREACH]}
    with open_store(shop.state) as store, store.transaction() as connection:
        connection.execute(tables.runs.update().where(tables.runs.c.run_id == run_id), ended)


def test_budget_breaches_become_events_once(shop, start, instance, heard):
    shop.configure('[budget]\nmax_duration_ms = 0\n[targets.dev]\nschema = "dev_{schema}"')
    slow = "SELECT sum(hash(i) % 2) AS total FROM range(3000000) AS t(i)"
    shop.model("report", slow, '[budget]\nmax_duration_ms = 0\non_breach = "error"')
    shop.command("run")
    daemon = start()
    shop.command("run", "--target", "dev")
    run_id = shop.command("run").json["run_id"]
    daemon.tick()
    daemon.tick()

    assert {
        (incident.kind, incident.model, incident.severity, incident.run_id) for incident in heard
    } == {
        ("budget_breach", None, "warning", run_id),
        ("budget_breach", "report", "critical", run_id),
    }
    for asset in (RUNS, key("report")):
        assert values(observations(instance, asset), "rocky/incident") == ["budget_breach"]
    assert not materializations(instance, key("report"))
    assert rocky_definitions(shop.root).resolve_asset_graph().get(RUNS).description
    at_first, listing = materializations(instance, RUNS)
    assert values([at_first, listing], "dagster/row_count") == [0, 2]
    listed = listing.metadata["rocky/incidents"].records
    assert {(row.data["severity"], row.data["run"]) for row in listed} == {
        ("warning", run_id),
        ("critical", run_id),
    }


def test_a_quality_alert_says_whether_it_is_a_repeat(shop, start, instance, heard):
    shop.model("Blanks", "SELECT nullif(id, 1) AS id FROM raw.orders")
    daemon = start()
    for flags in ([], [], ["--force-rebuild"]):
        shop.run(*flags)
    daemon.tick()
    assert [(incident.kind, incident.column, incident.is_repeat) for incident in heard] == [
        ("quality_alert", "id", False),
        ("quality_alert", "id", True),
    ]
    messages = values(observations(instance, key("Blanks")), "rocky/incident_message")
    assert messages == ["model Blanks, column id: 50.0% of the values are NULL"] * 2


def test_current_versions_and_old_rows_are_no_incidents(shop, start, heard):
    snapshot = '[strategy]\ntype = "snapshot"\nunique_key = "id"\nupdated_at = "updated_at"'
    shop.model("versions", "FROM raw.orders", snapshot)
    daemon = start()
    shop.run()
    daemon.tick()
    assert heard == []


def test_a_killed_run_is_reported_once(shop, start, instance):
    daemon = start()
    kill_at(shop, "written")
    daemon.tick()
    daemon.tick()
    assert values(observations(instance, RUNS), "rocky/incident") == ["unrecorded_run"]


def test_a_run_that_holds_the_lock_is_alive_until_another_takes_over(shop, start, heard):
    daemon = start()
    with locked([shop.database], 1, print, Event()):
        begin(shop, "first")
        daemon.tick()
        assert not heard
        begin(shop, "second")
        daemon.tick()
    assert [(incident.kind, incident.run_id) for incident in heard] == [("unrecorded_run", "first")]


def test_runs_that_end_out_of_order_are_all_heard(shop, start, heard):
    begin(shop, "slow", hostname="one")
    daemon = start()
    begin(shop, "quick", hostname="another")
    for run_id in ("quick", "slow"):
        end_over_budget(shop, run_id)
        daemon.tick()
    assert [(incident.kind, incident.run_id) for incident in heard] == [
        ("budget_breach", "quick"),
        ("budget_breach", "slow"),
    ]
    assert json.loads(daemon.cursor)["place"]["running"] == []


def test_a_new_store_is_followed_and_an_old_one_is_not_replayed(shop, start, heard):
    shop.run()
    daemon = start()
    shop.state.unlink()
    for number in range(3):
        record(shop, f"old-{number}", budget_breaches=[BREACH])
    begin(shop, "new")
    end_over_budget(shop, "new")
    daemon.tick()
    assert [incident.run_id for incident in heard] == ["new"]


def test_a_callback_that_raises_gets_the_incident_again_and_blocks_no_other(shop, start, instance):
    calls = []

    def alert(context, incident):
        calls.append(incident.run_id)
        if incident.run_id == "never" or (incident.run_id == "late" and calls.count("late") < 3):
            raise ConnectionError("the pager is down")

    daemon = start(alert)
    for run_id in ("never", "late", "fine"):
        begin(shop, run_id)
        end_over_budget(shop, run_id)
    assert "callback failed for 2" in daemon.skip_message()
    for _ in range(11):
        daemon.tick()
    assert [calls.count(hook) for hook in ("never", "late", "fine")] == [10, 3, 1]
    assert len(observations(instance, RUNS)) == 3
