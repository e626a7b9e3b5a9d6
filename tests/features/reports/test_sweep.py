"""What a retention sweep deletes, and what it must leave."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from rocky_engine.state import retention, tables
from rocky_engine.state.config import Retention
from rocky_engine.state.store import open_store

EVERYTHING = Retention(max_age_days=0, min_runs_kept=0)


@pytest.fixture
def two(project):
    project.model("parent", "SELECT 1 AS id")
    project.model("child", "SELECT id FROM parent")
    return project


def in_store(project, sql):
    with closing(sqlite3.connect(project.state)) as store, store:
        return [row[0] for row in store.execute(sql)]


def run_ids(project):
    return in_store(project, "SELECT run_id FROM runs ORDER BY id")


def backdate(project, days):
    in_store(project, f"UPDATE runs SET started_at = datetime('now', '-{days} days')")


def sweep(project, *flags, policy="max_age_days = 0\nmin_runs_kept = 0"):
    """The policy holds for this sweep alone, so that no run sweeps by it."""
    project.configure(f"[state.retention]\n{policy}")
    answer = project.command("state", "retention", "sweep", *flags)
    project.configure()
    assert answer.code == 0, answer.stderr
    return answer.json


def test_a_run_goes_when_it_is_both_old_and_not_among_the_newest(project):
    for number in range(4):
        project.model("one", f"SELECT {number} AS id")
        project.run()
    ids = run_ids(project)
    backdate(project, 10)
    for policy in (
        "max_age_days = 11\nmin_runs_kept = 0",
        "max_age_days = 9999999999\nmin_runs_kept = 0",
        "max_age_days = 9\nmin_runs_kept = 4",
        "max_age_days = 9\nmin_runs_kept = 0\napplies_to = []",
    ):
        assert sweep(project, policy=policy)["runs_deleted"] == 0

    policy, before = "max_age_days = 9\nmin_runs_kept = 3", project.state.read_bytes()
    planned = sweep(project, "--dry-run", policy=policy)
    assert project.state.read_bytes() == before
    for report in (planned, sweep(project, policy=policy)):
        assert (report["runs_deleted"], report["runs_kept"]) == (1, 3)
    assert run_ids(project) == ids[1:]
    counts = project.command("state").json["counts"]
    assert (counts["executions"], counts["recipes"]) == (3, 3)


def test_each_domain_is_swept_on_its_own(project):
    old = {"taken_at": datetime.now(UTC) - timedelta(days=400)}
    graph = old | {"pipeline": "main", "parents": {}}
    quality = old | {"run_id": "r", "model_key": "m", "row_count": 0, "null_rates": {}}
    with open_store(project.state) as store, store.transaction() as connection:
        connection.execute(tables.dag_snapshots.insert(), [graph] * 3)
        connection.execute(tables.quality_snapshots.insert(), [quality] * 5)
    fields = ["lineage_deleted", "lineage_kept", "audit_deleted", "audit_kept"]
    report = sweep(project, policy='min_runs_kept = 2\napplies_to = ["audit"]')
    assert [report[field] for field in fields] == [0, 3, 3, 2]
    assert in_store(project, "SELECT id FROM quality_snapshots ORDER BY id") == [4, 5]
    for flags in (["--dry-run"], []):
        report = sweep(project, *flags, policy="min_runs_kept = 2")
        assert [report[field] for field in fields] == [1, 2, 0, 2]


def test_a_sweep_costs_no_skip(two):
    two.run("--skip-unchanged")
    two.run("--skip-unchanged")
    assert sweep(two)["runs_deleted"] == 1  # the run that built both
    assert two.run("--skip-unchanged").skipped == {"parent", "child"}
    assert two.command("explain", "child").code == 0
    parent = two.command("catalog").json["assets"][0]
    assert "recipe_identity" in parent
    assert "last_materialized_at" not in parent


def test_defer_still_finds_each_table(two):
    two.run()
    two.run()
    two.run("--model", "child")
    two.model("parent", "SELECT error('broken') AS id")
    assert two.command("run").code == 1
    ids = run_ids(two)
    sweep(two)
    assert run_ids(two) == ids[1:]

    two.configure('[targets.dev]\nschema = "dev"')
    flags = ["--target", "dev", "--model", "child", "--defer", "--defer-to-state", two.state]
    assert f"older run {ids[1]}" in two.run(*flags).stderr
    assert two.rows("dev.child") == [(1,)]


def test_a_key_is_kept_while_it_counts(two):
    two.run("--idempotency-key", "nightly")
    two.run()
    backdate(two, 29)
    assert sweep(two)["runs_deleted"] == 0
    assert two.run("--idempotency-key", "nightly").json["status"] == "SkippedIdempotent"
    keyed = run_ids(two)[0]
    backdate(two, 31)
    sweep(two)
    assert keyed not in run_ids(two)


def test_a_run_with_no_end_is_kept_until_it_must_be_dead(two):
    for _ in range(3):
        two.run()
    in_store(two, "UPDATE runs SET status = NULL, finished_at = NULL WHERE id IN (1, 3)")
    ids = run_ids(two)
    assert sweep(two)["runs_deleted"] == 0
    backdate(two, 2)
    sweep(two)
    assert run_ids(two) == ids[1:]


def test_the_automatic_sweep_keeps_its_interval(two, monkeypatch):
    two.run()
    two.run()

    def after_sweep(seconds_since_last, policy=EVERYTHING):
        last = f"datetime('now', '{-seconds_since_last} seconds')"
        in_store(two, f"UPDATE store_identity SET swept_at = {last}")
        with open_store(two.state) as store:
            return retention.sweep_if_due(store, policy), len(run_ids(two))

    monkeypatch.setattr(retention, "Stopwatch", lambda: SimpleNamespace(ms=2000))
    assert after_sweep(3000) == (None, 2)
    assert after_sweep(4000) == (None, 1)
    strict = Retention(sweep_budget_ms=1999)
    assert "took 2000 ms" in after_sweep(-4000, strict)[0]
    with open_store(two.state) as store:
        assert retention.sweep_if_due(store, strict) is None


def test_a_run_sweeps_as_it_ends(two):
    two.configure(
        "[state.retention]\nmax_age_days = 0\nmin_runs_kept = 0\nsweep_interval_seconds = 0"
    )
    two.run()
    [first] = run_ids(two)
    two.run()
    [second] = run_ids(two)
    assert second != first
