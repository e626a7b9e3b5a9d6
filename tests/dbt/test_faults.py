"""A run of dbt that is interrupted, killed or started twice. These use real processes."""

import os
import signal
import time
from threading import Event

import pytest
from filelock import FileLock

from rocky_engine.adapters.locks import locked
from rocky_engine.features.dbt.supervising import RunSupervisor
from tests.dbt.harness import PROFILE, PROJECT
from tests.harness import THIRD_ORDER

# It notes dbt's process, and then lasts until it is interrupted unless there is a file `go`.
SLOW = """
import os, pathlib

def model(dbt, session):
    dbt.ref("first")
    pathlib.Path("new").write_text(str(os.getpid()))
    pathlib.Path("new").rename("pid")
    while not pathlib.Path("go").exists():
        session.sql("select count(*) from range(10000000000000)").fetchall()
    return session.sql("select 1 as one")
"""


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("fault", ["Ctrl-C", "rocky is killed", "dbt is killed"])
def test_a_stopped_run_frees_the_database_and_leaves_nothing_stale(shop, fault):
    shop.write("profiles.yml", PROFILE.replace("threads: 2", "settings: {threads: 1}"))
    shop.model("first", "select sum(amount) as total from {{ source('raw', 'orders') }}")
    shop.model("last", "select total from {{ ref('first') }} cross join {{ ref('slow') }}")
    shop.write("models/slow.py", SLOW)
    shop.write("go", "")
    shop.gated()
    for name in ("go", "pid"):
        (shop.root / name).unlink()

    shop.sql(THIRD_ORDER)
    with shop.start("run", "--skip-unchanged") as rocky:
        wait_for(shop.root / "pid")
        dbt = int((shop.root / "pid").read_text())
        is_interrupt = fault == "Ctrl-C"
        victim = dbt if fault == "dbt is killed" else rocky.pid
        os.kill(victim, signal.SIGINT if is_interrupt else signal.SIGKILL)
        output, errors = rocky.communicate(timeout=120)
    assert rocky.returncode != 0
    assert "Traceback" not in errors
    assert ('"interrupted": true' in output) == is_interrupt
    assert ("ended without a result" in errors) == (victim == dbt)

    shop.write("go", "")
    answer = shop.gated()  # it waits for the lock, which an orphaned dbt must give up
    assert shop.rows("last") == [(60,)]
    assert "first" in answer.skipped or victim == dbt


def test_ctrl_c_during_a_starting_hook_runs_no_model(apart):
    hook = "copy (select 1) to 'begun'; select count(*) from range(10000000000000)"
    apart.write("dbt_project.yml", f"{PROJECT}on-run-start: {hook}\n")
    apart.write("profiles.yml", PROFILE.replace("threads: 2", "settings: {threads: 1}"))
    apart.model("one", "select 1 as one")
    with apart.start("run") as rocky:
        wait_for(apart.root / "begun")
        rocky.send_signal(signal.SIGINT)
        output, errors = rocky.communicate(timeout=120)
    assert '"interrupted": true' in output, errors
    assert apart.tables() == {"raw.orders"}


def test_a_second_run_waits_for_the_first_and_then_skips_what_that_built(apart):
    apart.model("once", "select * from {{ source('raw', 'orders') }}")
    with locked([apart.database], 0, print, Event()):
        runs = [apart.start("run", "--skip-unchanged") for _ in range(2)]
        for run in runs:
            assert any("waiting" in line for line in run.stderr)
    outputs = [run.communicate(timeout=120) for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert sorted('"decision": "skip"' in output for output, _ in outputs) == [False, True]


def test_dbt_has_closed_the_database_when_the_next_run_gets_the_lock(shop, monkeypatch):
    from dbt.adapters.duckdb.connections import DuckDBConnectionManager

    was_open, release = [], FileLock.release

    def noting(lock, force=False):
        if lock.is_locked and lock.lock_file.endswith("shop.duckdb.lock"):
            was_open.append(bool(DuckDBConnectionManager._ENV))
        release(lock, force)

    monkeypatch.setattr(FileLock, "release", noting)
    shop.model("one", "select 1 as one")
    shop.gated()
    assert was_open == [False]


def test_after_fail_fast_no_waiting_node_starts_and_a_late_build_is_recorded(shop, monkeypatch):
    """dbt cancels only the statements under way, and reports nothing that ends after that."""
    shop.model("fails", "select nothing")
    shop.model("late", "select 1 as one")
    shop.model("waits", "select 1 as one")
    built, cancelled = Event(), Event()
    run, cancel = RunSupervisor.run, RunSupervisor.cancel

    def in_order(supervisor, step):
        name = step.id.split(".")[-1]
        assert name == "late" or {"fails": built, "waits": cancelled}[name].wait(60)
        run(supervisor, step)
        if name == "late":
            built.set()
            assert cancelled.wait(60)

    monkeypatch.setattr(RunSupervisor, "run", in_order)
    monkeypatch.setattr(RunSupervisor, "cancel", lambda it: (cancel(it), cancelled.set()))
    answer = shop.command("run", "--skip-unchanged", "--", "--fail-fast", "--threads", "3")
    assert (answer.code, answer.built) == (2, {"late"}), answer.stderr
    assert shop.tables() == {"raw.orders", "main.late"}
