"""Ctrl-C in the middle of a query."""

import json

import pytest

from tests.interrupting import ENDLESS, interrupt


def test_ctrl_c_stops_the_query_keeps_the_old_table_and_records_the_run(shop):
    shop.model("ids", "SELECT id FROM raw.orders")
    shop.run()
    shop.model("ids", ENDLESS)

    stdout = interrupt(shop, "run")
    assert json.loads(stdout)["interrupted"]
    assert shop.rows("ids") == [(1,), (2,)]
    history = shop.command("history").json
    assert [run["status"] for run in history["runs"]] == ["Failure", "Success"]
    assert not history.get("unrecorded_runs")


def test_ctrl_c_is_heard_although_it_does_not_wake_the_main_thread(shop):
    shop.model("ids", ENDLESS)

    assert json.loads(interrupt(shop, "run", to_worker=True))["interrupted"]


@pytest.mark.parametrize(
    "command", [("run",), ("run", "--model", "child"), ("test", "--declarative")]
)
def test_ctrl_c_stops_a_check(shop, command):
    shop.model("ids", "SELECT id FROM raw.orders")
    shop.model("child", "FROM ids")
    shop.run()
    shop.write(
        "models/ids.toml", f'[[tests]]\ntype = "expression"\nexpression = "id < ({ENDLESS})"'
    )
    interrupt(shop, *command)
    assert shop.rows("child") == [(1,), (2,)]
