"""Holds, and what counts as a pipeline's success."""

import pytest

from rocky_engine.features.scheduling.stores import is_paused, read_successes
from tests.features.reports.made_up_runs import model, record


def hold(project, verb, pipeline="main"):
    return project.command("state", "schedule", verb, pipeline).json


def success(project):
    return read_successes({"main": project.state}).get("main")


def test_pause_and_resume(project):
    assert hold(project, "resume")["changed"] is False
    assert not project.state.exists()
    assert hold(project, "pause") == {
        "version": "1.74.0",
        "command": "state-schedule-hold",
        "pipeline": "main",
        "paused": True,
        "changed": True,
        "state_path": str(project.state),
    }
    assert hold(project, "pause")["changed"] is False
    assert is_paused(project.state, "main")
    assert not is_paused(project.state, "other")
    said = project.command("state", "schedule", "resume", "main", "-o", "table").stdout
    assert "is resumed" in said
    assert not is_paused(project.state, "main")


def test_a_misspelt_pipeline_is_not_paused(project):
    assert "did you mean 'main'?" in project.refused("state", "schedule", "pause", "mian")


def test_a_hold_goes_to_the_pipelines_own_store(project):
    project.configure('[state]\nnamespacing = "pipeline"\n[pipeline.b]\ntype = "transformation"')
    assert hold(project, "pause", "b")["state_path"].endswith("b.db")


def test_only_a_whole_production_run_is_a_success(shop):
    shop.configure('[targets.dev]\nschema = "dev_{schema}"')
    shop.model("one", "SELECT 1 AS id")
    shop.model("two", "SELECT id FROM one")
    shop.write("elsewhere/three.sql", "SELECT 3 AS id")
    for flags in ("--model one", "--model two", "--target dev", "--shadow", "--models elsewhere"):
        shop.run(*flags.split())
        assert success(shop) is None
    shop.command("state", "schedule", "pause", "main")
    shop.run()
    first = success(shop)
    assert first.started_at < first.finished_at
    shop.model("two", "SELECT error('no') AS id FROM one")
    assert shop.command("run").code == 2
    assert success(shop) == first


@pytest.mark.parametrize(
    ("name", "second", "counts"),
    [
        ("b", {}, True),
        ("a", {}, False),
        ("b", {"status": "PartialFailure"}, False),
        ("b", {"status": None}, False),
        ("b", {"dagster_run_id": "another"}, False),
        ("b", {"scope": "target"}, False),
    ],
)
def test_the_steps_of_a_dagster_run_add_up(project, name, second, counts):
    step = {"whole_pipeline": False, "dagster_run_id": "d"}
    record(project, "whole", model("a"), model("B"), day=1, parents={"a": [], "B": []})
    record(project, "first", model("a"), day=2, **step)
    record(project, "second", model(name, status="skipped"), day=3, **step | second)
    record(project, "grown", model("c"), day=4, whole_pipeline=False, parents={"c": []})
    found = success(project)
    assert (found.started_at.day, found.finished_at.day) == ((2, 3) if counts else (1, 1))
    record(project, "newest", day=5)
    assert success(project).started_at.day == 5
