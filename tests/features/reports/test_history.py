import sqlite3
from contextlib import closing

import pytest

from tests.features.reports.made_up_runs import model, record


def history(project, *flags):
    answer = project.command("history", *flags)
    assert answer.code == 0, answer.stderr
    return answer.json


def ids(entries):
    return [entry["run_id"] for entry in entries]


@pytest.fixture
def three(project):
    record(project, "r1", model("a", recipe_hash="old"), day=1)
    record(project, "r2", model("a", status="failed", recipe_hash="new"), day=2, status="Failure")
    skips = (model(name, ms=0, status="skipped", recipe_hash="new") for name in "ab")
    record(project, "r3", *skips, day=3, scope="branch", branch="try")
    return project


@pytest.mark.parametrize(
    ("since", "expected"),
    [
        ("2026-03-02", ["r3", "r2"]),
        ("2026-03-02T00:00:01Z", ["r3"]),
        ("2026-03-02T01:00:00+02:00", ["r3", "r2"]),
        ("2027-01-01", []),
    ],
)
def test_since(three, since, expected):
    assert ids(history(three, "--since", since)["runs"]) == expected


def test_a_skip_is_not_an_execution(three):
    [run] = history(three, "--run", "r3")["runs"]
    assert (run["models_executed"], run["models"], run["rocky_branch"]) == (0, [], "try")
    assert [(s["model_name"], s["reason"]) for s in run["skipped_models"]] == [
        ("a", "the reason"),
        ("b", "the reason"),
    ]
    assert ids(history(three, "--model", "A")["executions"]) == ["r2", "r1"]
    assert ids(history(three, "--model", "a", "--since", "2026-03-02")["executions"]) == ["r2"]
    assert history(three, "--model", "b")["count"] == 0
    assert ids(history(three, "--recipe", "new")["executions"]) == ["r2"]


def test_rolling_stats(project):
    record(project, "outside", model("a", ms=9000, rows_affected=1))
    for number, ms in enumerate([100] * 9 + [200]):
        record(project, f"r{number}", model("a", ms=ms, rows_affected=7 if number % 2 else None))
    record(project, "failed", model("a", ms=5, status="failed"))
    stats = history(project, "--model", "a", "--rolling-stats", "--window", "10")["rolling_stats"]
    # The variance is (9 * 10^2 + 90^2) / 10 = 30^2, so z = 90 / 30 and health = 1 - (3 - 2) / 4.
    assert stats == {
        "window": 10,
        "samples": 10,
        "health_score": 0.75,
        "duration_ms": {"mean": 110, "std_dev": 30, "latest_z_score": 3},
        "rows_affected": {"mean": 7, "std_dev": 0},
    }
    usual = history(project, "--model", "a", "--rolling-stats")["rolling_stats"]
    assert (usual["window"], usual["samples"]) == (20, 11)
    assert "rolling_stats" not in history(project, "--model", "a")


def test_the_audit_trail_is_shown_on_request(project):
    audit = {
        "git_commit": "0123456789",
        "hostname": "runner-12.example",
        "idempotency_key": "k\x1b",
    }
    record(project, "run-20260301-000000-000", **audit)
    assert not audit.keys() & history(project)["runs"][0].keys()
    [run] = history(project, "--audit")["runs"]
    assert audit.items() <= run.items()
    assert not {"git_branch", "rocky_branch", "skipped_models"} & run.keys()
    summary, trail = project.command("-o", "table", "history", "--audit").stdout.split(
        "Governance audit trail (--audit):"
    )
    assert {"run-20260301-000000-000", "2026-03-01", "00:00:00"} <= set(summary.split())
    assert {"run-20260301-000000-000", "01234567", "runner-12.e", "idempotency_key=k\\x1b"} <= set(
        trail.split()
    )


def test_a_run_that_has_not_ended(three):
    record(three, "dead", day=4, status=None)
    record(three, "other", day=5, pipeline="other")
    found = history(three)
    assert (found["count"], found["unrecorded_runs"][0]["superseded"]) == (4, False)
    assert "unrecorded_runs" not in history(three, "--since", "2026-03-05")
    assert "'dead' has not ended" in three.refused("history", "--run", "dead")
    record(three, "next", day=6)
    assert history(three)["unrecorded_runs"][0]["superseded"]


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--run r9", 1, "'r9'"),
        ("--model nope", 1, "'nope'"),
        ("--model \udcff", 1, "no run has recorded"),
        ("--since yesterday", 2, "'yesterday' is not a date"),
        ("--recipe h --model a", 2, "--recipe cannot be used with --model"),
        ("--run r1 --model a", 2, "--run cannot be used with --model"),
        ("--run r1 --recipe h", 2, "--run cannot be used with --recipe"),
        ("--run r1 --since 2026-01-01", 2, "--run cannot be used with --since"),
        ("--rolling-stats", 2, "requires --model"),
        ("--model a --rolling-stats --window 0", 2, "--window"),
    ],
)
def test_bad_input(three, flags, code, message):
    answer = three.command("history", *flags.split())
    assert (answer.code, answer.stdout) == (code, "")
    assert message in answer.stderr


@pytest.mark.parametrize("command", ["history --run r1", "trace r1", "replay r1 --check"])
def test_four_kinds_of_unusable_store(project, command):
    assert "does not exist" in project.refused(*command.split())
    project.state.touch()
    assert "is empty" in project.refused(*command.split())
    record(project, "r1")
    with closing(sqlite3.connect(project.state)) as store, store:
        store.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer" in project.refused(*command.split())
    project.state.write_text("not a database" * 100)
    assert "is corrupt" in project.refused(*command.split())


def test_it_answers_during_a_write(three):
    with closing(sqlite3.connect(three.state)) as writer:
        writer.execute("UPDATE runs SET status = NULL")
        assert history(three)["count"] == 3
