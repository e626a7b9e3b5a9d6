from datetime import timedelta

import dagster as dg
import pytest

from rocky_dagster import rocky_definitions
from rocky_engine.features.scheduling.config import rules_of
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.project import load_project

OTHER = '\n[pipeline.other]\ntype = "transformation"\n'


def rules(project):
    pipeline = load_project(project.root).pipeline("main")
    return rules_of(pipeline, compile_pipeline(pipeline, {}))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('cron = "0 0 3 * * *"', "does not have five fields"),
        ('cron = "61 * * * *"', "bad minute"),
        ('cron = "0 0 30 2 *"', "bad day-of-month"),
        ('timezone = "Mars/Olympus"', "is not a time zone"),
        ('timezone = "Europe"', "is not a time zone"),
        ('timezone = ""', "is not a time zone"),
        ('catchup = "all"', "should be 'latest' or 'skip'"),
        ('corn = "0 3 * * *"', "did you mean 'cron'?"),
        ('after = "other"', "should be a list"),
        ('after = ["othr"]' + OTHER, "unknown pipeline 'othr'; did you mean 'other'?"),
        ('after = ["main"]', "main -> main"),
        ('after = ["other"]' + OTHER + 'schedule.after = ["main"]', "wait for each other"),
        ('after = ["files"]\n[pipeline.files]\ntype = "load"', "cannot wait for the load"),
        ("freshness = true", "nothing says how old"),
    ],
)
def test_a_bad_schedule(project, body, said):
    project.model("one", "SELECT 1 AS id")
    project.configure(f"[pipeline.main.schedule]\n{body}")
    answer = project.command("validate")
    assert answer.code != 0
    message = answer.json["messages"][0]["message"]
    assert said in message
    assert "rocky.toml" in message
    [skipped, *_] = project.command("tick", "--dry-run").json["skipped"]
    assert (skipped["pipeline"], skipped["reason"]) == ("main", "config_error")
    assert said in skipped["message"]


def test_a_load_pipeline_cannot_have_a_schedule(project):
    project.configure('[pipeline.files]\ntype = "load"\nschedule = {}')
    assert "cannot have a schedule" in project.command("tick", "--dry-run").stderr


@pytest.mark.parametrize(
    "bad", ['[pipeline.main.schedule]\ncron = "x"', '[schedule]\ntimezone = "x"']
)
def test_a_bad_schedule_stops_no_run_and_is_loud_elsewhere(project, bad):
    project.model("one", "SELECT 1 AS id")
    project.configure(bad)
    assert project.run().built == {"one"}
    assert project.command("validate").code == 1
    assert project.command("doctor", "--check", "scheduler").code == 3
    with pytest.raises(dg.DagsterInvalidDefinitionError, match="is invalid"):
        rocky_definitions(project.root)


def test_what_a_schedule_inherits(project):
    base = """
        [schedule]
        timezone = "Asia/Tokyo"
        [freshness]
        expected_lag_seconds = 60
        [pipeline.main.schedule]
        cron = "0 3 * * *"
        freshness = true
    """
    project.configure(base)
    project.model("one", "SELECT 1 AS id")
    assert rules(project).cron.timezone == "Asia/Tokyo"
    assert rules(project).freshness_budget == timedelta(minutes=1)

    project.configure(base + 'timezone = "Europe/Lisbon"')
    project.model("two", "SELECT 1 AS id", "[freshness]\nmax_lag_seconds = 7200")
    project.model("three", "SELECT 1 AS id", '[freshness]\nwarn_after = "1h"')
    assert rules(project).cron.timezone == "Europe/Lisbon"
    assert rules(project).freshness_budget == timedelta(hours=1)
