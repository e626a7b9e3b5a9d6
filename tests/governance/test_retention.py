import pytest
from deltalake import DeltaTable

from tests.governance.support import GATE, PUBLISHING, delta, set_property, shown, tagged

LOG, FILES = "delta.logRetentionDuration", "delta.deletedFileRetentionDuration"


@pytest.fixture
def events(people):
    people.model("events", "SELECT id, email FROM raw.people", delta("90d"))
    people.model("reader", "SELECT count(email) AS n FROM events")
    return people


def table(project):
    return DeltaTable(project.root / "lake/events")


def drift(project):
    [status] = project.command("retention-status", "--drift").json["models"]
    return status.get("warehouse_days"), status["in_sync"]


@pytest.mark.parametrize("evidence", ["content", "watermark"])
def test_a_run_sets_the_properties_once_and_nothing_rebuilds_for_them(events, evidence):
    events.configure(f'[run]\nskip_unchanged = true\nskip_evidence = "{evidence}"\n')
    events.write(
        "rocky.toml", (events.root / "rocky.toml").read_text() + "skip_rowcount_fallback = true"
    )
    assert events.run().json["governance"]["retention_set"] == ["events"]
    assert drift(events) == (90, True)
    version = table(events).version()
    assert {"events", "reader"} <= events.run().skipped
    assert table(events).version() == version

    events.write("models/events.toml", delta("2y"))
    assert drift(events) == (90, False)
    for _ in range(2):
        assert {"events", "reader"} <= events.run().skipped
    assert table(events).metadata().configuration == dict.fromkeys(
        [LOG, FILES], "interval 730 days"
    )
    events.run("--full-refresh")
    assert drift(events) == (730, True)


def test_drift_in_either_property_is_seen_and_the_next_run_mends_it(events):
    events.run()
    set_property(events, FILES, "interval 2 weeks")
    assert drift(events) == (14, False)
    set_property(events, LOG, "interval 36 hours")
    assert "not a whole number of days" in events.command("retention-status", "--drift").stderr
    events.run()
    assert drift(events) == (90, True)


def test_a_redirected_run_leaves_productions_table_alone(events):
    events.run()
    events.write("models/events.toml", delta("1d"))
    assert events.run("--shadow").json["governance"]["retention_set"] == ["events"]
    assert drift(events) == (90, False)


def test_a_delta_table_can_have_a_masked_view(events):
    events.configure(PUBLISHING + GATE)
    events.write("models/events.toml", delta("90d") + tagged(email="pii"))
    events.run()
    assert shown(events, "masked.events") == {"id": 1, "email": "***"}


def test_a_probe_that_fails_warns_and_the_report_goes_on(events):
    events.write("models/users.toml", 'retention = "30d"')
    answer = events.command("retention-status", "--drift")
    assert answer.code == 0
    assert [(m["model"], m.get("warehouse_days"), m["in_sync"]) for m in answer.json["models"]] == [
        ("events", None, False),
        ("users", None, False),
    ]
    [warning] = answer.stderr.splitlines()
    assert warning.startswith(
        "warning: model events: cannot read its retention on adapter 'default'"
    )
    assert "`retention` is accepted but has no effect" in events.run().stderr


def test_without_drift_every_model_has_a_row(events):
    assert events.command("retention-status").json["models"] == [
        {"model": "events", "configured_days": 90, "in_sync": False},
        {"model": "reader", "in_sync": True},
        {"model": "users", "in_sync": True},
    ]
    answer = events.command("-o", "table", "retention-status", "--model", "READER")
    assert answer.stdout.splitlines() == [
        "MODEL                                    CONFIGURED       WAREHOUSE        IN SYNC",
        "----------------------------------------------------------------------------------",
        "reader                                   -                -                yes",
    ]


def test_without_drift_a_note_says_why_a_sound_table_is_not_in_sync(events):
    events.run()
    assert "pass --drift" in events.command("retention-status").stderr
    for flags in (["--drift"], ["--model", "reader"]):
        assert events.command("retention-status", *flags).stderr == ""


def test_an_empty_answer_explains_itself_and_an_unknown_model_is_refused(people):
    for flags, message in [
        ([], "no models declare a retention policy"),
        (["--model", "users"], "model 'users' declares no retention policy"),
    ]:
        answer = people.command("retention-status", "--drift", *flags)
        assert (answer.code, answer.json["models"], answer.json["message"]) == (0, [], message)
    assert "message" not in people.command("retention-status").json
    answer = people.command("retention-status", "--model", "user", "--output", "json")
    assert (answer.code, answer.stdout) == (1, "")
    assert "model 'user' not found (no transformation model with that name)" in answer.stderr


@pytest.mark.parametrize(
    "value", ['"0d"', '"90"', "90", '"3m"', '"9D"', '"-1d"', '"9999y"', '"9d\\n"']
)
def test_a_malformed_retention_is_an_error(people, value):
    people.write("models/users.toml", f"retention = {value}")
    assert "`retention` is invalid" in people.refused("retention-status")
