"""Ctrl-C in the middle of a query."""

import json
import signal
import subprocess
import sys

import pytest

# Says when the long statement is about to start, so that the test need not guess.
ANNOUNCING = """
import sys
from rocky_engine.cli.main import main
from rocky_engine.warehouse.duckdb.session import DuckDBSession

execute = DuckDBSession.execute

def announce(session, sql):
    if "1000000000000000" in sql:
        print("building", file=sys.stderr, flush=True)
    return execute(session, sql)

DuckDBSession.execute = announce
main()
"""
ENDLESS = "SELECT max(hash(i)) AS id FROM range(1000000000000000) t(i)"


def interrupt(shop, *arguments):
    with subprocess.Popen(
        [sys.executable, "-c", ANNOUNCING, *arguments],
        cwd=shop.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run that was started in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "building\n" in process.stderr
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=30)  # the query would take weeks
        finally:
            process.kill()

    assert process.returncode == 130, stderr
    assert "Traceback" not in stderr
    return stdout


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
