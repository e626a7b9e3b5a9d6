"""Real ticks, that race and die."""

import os
import shutil
import signal
from pathlib import Path

from rocky_engine.features.scheduling.locks import RunLock
from tests.features.scheduling.support import (
    HOURLY,
    at,
    eventually,
    history,
    ran,
    read_until,
    reasons,
    runs_waiting,
    started,
    status,
    tick,
)
from tests.harness import Answer


def due(project):
    project.configure(HOURLY)
    tick(project, "00:30")
    return started(project, "tick", "--now", at("01:00"))


def ended(process):
    stdout, stderr = process.communicate(timeout=120)
    return Answer(process.returncode, stdout, stderr)


def child_of(process):
    [pid] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(pid)


def wait_for_the_orphan(project):
    marker = RunLock(project.root, status(project).pipelines[0].in_flight.submission_id)
    eventually(lambda: not marker.is_alive())


def test_ticks_at_once_start_one_run_even_from_another_folder(counter, tmp_path):
    elsewhere = tmp_path / "rocky.toml"
    with runs_waiting(counter), due(counter) as first:
        shutil.copy(counter.root / "rocky.toml", elsewhere)
        in_flight = ("-c", elsewhere, "--state-path", counter.state, "tick", "--now")
        with started(counter, "tick", "--now", at("01:00")) as second:
            eventually(lambda: first.poll() is not None or second.poll() is not None)
            loser, winner = (second, first) if first.poll() is None else (first, second)
            assert reasons(ended(loser)) == ["tick_in_progress"]
            read_until(winner, "waiting up to")
            assert reasons(counter.command(*in_flight, at("01:00"))) == ["not_due"]
            assert reasons(counter.command(*in_flight, at("02:00"))) == ["in_flight"]
            winner.terminate()
            read_until(winner, "signal again")
            winner.terminate()
            assert ended(winner).code == 2
    # The run was stopped before it began, so the occurrence is still owed.
    assert ran(tick(counter, "01:00")) == [("main", "cron", "success")]
    assert counter.rows("ticket") == [(1,)]


def test_the_run_of_a_killed_tick_goes_on_and_is_not_repeated(counter):
    with runs_waiting(counter) as lock, due(counter) as process:
        read_until(process, "waiting up to")
        process.kill()
        process.wait()
        assert reasons(tick(counter, "02:00")) == ["in_flight"]
        lock.release()
        wait_for_the_orphan(counter)
    assert not ran(tick(counter, "01:30"))
    assert status(counter).pipelines[0].last_attempt_outcome == "success"
    assert (counter.rows("ticket"), len(history(counter))) == ([(1,)], 1)
    assert tick(counter, "02:00", "--dry-run").json["counts"]["due"] == 1


def test_an_occurrence_whose_tick_and_run_die_before_it_begins_runs_once(counter):
    with runs_waiting(counter), due(counter) as process:
        read_until(process, "waiting up to")
        child = child_of(process)
        password = getattr(counter, "password", "\n")
        assert password not in Path(f"/proc/{child}/cmdline").read_text()
        process.kill()
        os.kill(child, signal.SIGKILL)
        wait_for_the_orphan(counter)
    [executed] = tick(counter, "01:05").json["executed"]
    assert (executed["logical_ts"], executed["attempts"]) == (at("01:00"), 2)
    assert counter.rows("ticket") == [(1,)]
