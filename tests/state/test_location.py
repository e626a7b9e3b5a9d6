"""Which file is the state store."""

import pytest


@pytest.fixture
def one(project, monkeypatch):
    project.model("a", "SELECT 1")
    monkeypatch.chdir(project.root)
    return project


def stores(project):
    return {path.relative_to(project.root).as_posix() for path in project.root.rglob("*.db")}


@pytest.mark.parametrize(
    ("config", "flags", "store"),
    [
        ("", "", "models/.rocky-state.db"),
        ("", "--state-namespace eu", "models/.rocky-state/eu.db"),
        ("", "--state-namespace eu --state-path new/own.db", "new/own.db"),
        ("", "--state-path ~no_such_user/own.db", "~no_such_user/own.db"),
        ('[state]\nnamespacing = "pipeline"', "", "models/.rocky-state/main.db"),
    ],
)
def test_a_run_and_history_agree_on_the_store(one, config, flags, store):
    one.configure(config)
    assert store in one.command(*flags.split(), "run").stderr
    assert stores(one) == {store}
    assert one.command(*flags.split(), "history").json["count"] == 1


def test_a_store_in_the_working_directory_wins_with_a_warning(one):
    one.command("--state-path", ".rocky-state.db", "run")
    assert "deprecated" in one.run().stderr
    assert stores(one) == {".rocky-state.db"}
    one.command("--state-path", one.state, "run")
    answer = one.command("history")
    assert "there are two state stores" in answer.stderr
    assert answer.json["count"] == 2


def test_a_namespace_is_not_a_path(one):
    assert "not a valid state namespace" in one.refused("--state-namespace", "../x", "run", code=2)


def test_a_folder_is_not_a_store(one):
    for command in ("run", "history"):
        assert "is a folder" in one.refused("--state-path", "models", command)
