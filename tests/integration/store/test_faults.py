"""A server that is away, refuses, goes away or freezes."""

import os
import signal
import socket
import time
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest

from rocky_engine.errors import StateError
from rocky_engine.features.running import runs
from rocky_engine.loaders.project import load_project
from rocky_engine.run.events import ModelFinished
from rocky_engine.run.options import RunOptions
from rocky_engine.state import journal
from rocky_engine.state.address import parse_address
from rocky_engine.state.errors import Fault, ServerError
from rocky_engine.state.leases import is_held
from rocky_engine.state.store import open_store
from tests.harness import INCREMENTAL, THIRD_ORDER
from tests.state.test_leases import holding
from tests.state.test_transfer import SKIP


def sessions(postgres, url):
    query = """SELECT pid FROM pg_stat_activity
        WHERE application_name = 'rocky' AND datname = current_database()"""
    time.sleep(0.1)  # for sessions that have just hung up to end
    return [pid for (pid,) in postgres.sql(query, url)]


@contextmanager
def frozen(pids):
    assert pids
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_a_store_that_cannot_be_opened_stops_the_run_before_it_builds(shop, postgres):
    shop.model("a", "SELECT 1")
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))

        def at(port):
            return shop.url.replace(f":{postgres.port}/", f":{port.getsockname()[1]}/")

        for url, expected in {
            at(closed): "[unreachable]",
            f"{at(mute)}?timeout=2": "[timed-out]",
            shop.url.replace(shop.password, f"{shop.password}x"): "[login-refused]",
            f"{shop.url}_typo": "does not exist [rejected]",
        }.items():
            started = time.monotonic()
            assert expected in shop.refused("--state-path", url, "run")
            assert time.monotonic() - started < 10
    assert "main.a" not in shop.tables()


def test_the_command_says_in_two_lines_that_the_server_went_away(shop, postgres):
    shop.model("slow", "SELECT sum(hash(range)) AS n FROM range(200_000_000)")
    with shop.start("run") as process:
        try:
            assert "state in postgresql://" in process.stderr.readline()
            with frozen([process.pid]):
                postgres.stop()
            _, error = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 1
    assert "[unreachable]" in error.splitlines()[-2]
    assert "Traceback" not in error and shop.password not in error


@pytest.mark.parametrize("fault", [Fault.UNREACHABLE, Fault.TIMED_OUT])
def test_a_build_that_was_never_recorded_causes_no_wrong_skip(shop, postgres, fault, monkeypatch):
    shop.model("a", "SELECT id FROM raw.orders")
    shop.model("log", "SELECT id, updated_at FROM raw.orders", INCREMENTAL)
    shop.run(*SKIP)
    shop.sql(THIRD_ORDER)
    monkeypatch.setattr(journal, "FLUSH_SECONDS", 60)
    pipeline = load_project(shop.root).pipeline()
    options = RunOptions(state_path=parse_address(f"{shop.url}?timeout=2"), parallel=1)
    with ExitStack() as stack, pytest.raises(ServerError) as raised:

        def strike(event):
            if isinstance(event, ModelFinished) and event.execution.model_name == "a":
                if fault is Fault.UNREACHABLE:
                    postgres.stop()
                else:
                    stack.enter_context(frozen(sessions(postgres, shop.url)))

        runs.run(pipeline, options, strike)
    assert raised.value.fault is fault
    assert shop.rows("a") == [(1,), (2,), (3,)]

    postgres.start()
    # The source is again as the last recorded build of `a` saw it, but the table is not.
    shop.sql("DELETE FROM raw.orders WHERE id = 3")
    assert "a" in shop.run(*SKIP).built
    assert shop.rows("a") == [(1,), (2,)]
    shop.sql(THIRD_ORDER)
    shop.run(*SKIP)
    assert shop.rows("log", "id") == [(1,), (2,), (3,)]


def test_a_connection_that_was_dropped_while_idle_is_made_again(address, postgres):
    with open_store(address) as store:
        before = store.store_id()
        postgres.restart()
        assert store.store_id() == before


def test_a_write_that_is_cut_off_is_an_error_and_is_not_repeated(address, postgres):
    with open_store(address) as store:
        with pytest.raises(ServerError) as raised, store.transaction() as connection:
            connection.exec_driver_sql("UPDATE store_identity SET store_id = 'lost'")
            postgres.restart()
        assert raised.value.fault is Fault.CONNECTION_LOST
        assert store.store_id() != "lost"


def test_a_writer_waits_for_another_only_so_long(project):
    with open_store(project.state) as store, store.transaction():
        error = project.refused("--state-path", f"{project.url}?timeout=1", "branch", "create", "b")
    assert "is locked" in error


@pytest.mark.parametrize("fault", ["restarted", "frozen"])
def test_a_holder_learns_that_its_lease_is_lost(postgres, postgres_url, fault):
    address, cancel = parse_address(f"{postgres_url}?timeout=1"), Event()
    with holding(address, "a", cancel=cancel) as lease, ExitStack() as stack:
        assert is_held(address.in_namespace("another"), ["a"])
        if fault == "frozen":
            stack.enter_context(frozen(sessions(postgres, postgres_url)))
        else:
            postgres.restart()
        assert cancel.wait(5)
        with pytest.raises(StateError, match="lost the lock on a"):
            lease.require()
    with holding(address, "a", timeout=5) as lease:
        lease.require()
