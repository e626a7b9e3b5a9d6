"""Runs that share a DuckDB file and a store take turns."""

import os
import signal

import duckdb
import pytest

from tests.harness import INCREMENTAL, Answer


def test_eight_processes_at_once_all_finish_and_build_each_model_once(shop):
    shop.configure('[run]\nskip_unchanged = true\nskip_evidence = "content"\n')
    shop.model("orders", "SELECT * FROM raw.orders", INCREMENTAL)
    shop.model("total", "SELECT sum(amount) AS amount FROM orders", schema="marts")
    # This one never skips, so it counts the runs that really wrote.
    shop.sql("CREATE SEQUENCE raw.tickets")
    shop.model("ticket", "SELECT nextval('raw.tickets') AS n")

    # There is no store yet, so they also race to create it.
    processes = [shop.start("run") for _ in range(8)]
    try:
        outputs = [process.communicate(timeout=120) for process in processes]
    finally:
        for process in processes:
            process.kill()
    answers = [Answer(p.returncode, *output) for p, output in zip(processes, outputs, strict=True)]

    assert [answer.code for answer in answers] == [0] * 8, [answer.stderr for answer in answers]
    assert shop.rows("orders", "id, amount") == [(1, 10), (2, 20)]
    assert shop.rows("marts.total") == [(30,)]
    assert shop.rows("ticket") == [(8,)]
    # Each run saw the baselines of the one before it.
    assert sum(answer.skipped == {"orders", "total"} for answer in answers) == 7

    history = shop.command("history").json
    assert history["count"] == 8
    assert {run["run_id"] for run in history["runs"]} == {a.json["run_id"] for a in answers}
    assert not history.get("unrecorded_runs")


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_run_waits_for_a_program_that_reads_the_file(shop, is_cancelled):
    shop.model("total", "SELECT sum(amount) AS amount FROM raw.orders")
    with duckdb.connect(shop.database, read_only=True):
        run = shop.start("run")
        said = next(line for line in run.stderr if "waiting" in line)
        assert "waiting up to 600 s for" in said and f"(PID {os.getpid()}) to release" in said
        if is_cancelled:
            run.send_signal(signal.SIGINT)
            run.wait(timeout=120)
    _, stderr = run.communicate(timeout=120)
    if is_cancelled:
        assert run.returncode and "Traceback" not in stderr and shop.tables() == {"raw.orders"}
    else:
        assert shop.rows("total") == [(30,)], stderr
