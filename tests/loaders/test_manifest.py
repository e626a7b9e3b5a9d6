"""A project format is one loader, and a run compiles each pipeline once."""

from dataclasses import replace

import dagster as dg
import pytest

from rocky_engine.compiler.compiler import _Compiler
from rocky_engine.loaders.config import LOADERS
from rocky_engine.model.model import Model
from rocky_engine.model.strategy import FullRefresh
from rocky_engine.sql.names import TableName
from tests.dagster_integration.assets.support import definitions, materialize
from tests.harness import BASE_CONFIG


def load(pipeline, manifest):
    """The loader of a format that has one file, with a line `NAME: SQL` for each model."""
    path, catalog = manifest.root / "queries.txt", manifest.adapter.namespace.catalog
    lines = (line.split(": ") for line in path.read_text().splitlines())
    models = (
        Model(name, path, path.name, sql, TableName(catalog, "main", name), FullRefresh())
        for name, sql in lines
    )
    return replace(manifest, models=tuple(models))


def test_a_format_is_one_loader_and_one_line(project, monkeypatch):
    config = BASE_CONFIG.format(database="shop.duckdb")
    project.write("rocky.toml", config.replace('"transformation"', '"lines"'))
    project.write(
        "queries.txt", "total: SELECT sum(n) FROM doubled\ndoubled: SELECT 2 * n AS n FROM items"
    )
    project.write("seeds/items.csv", "n\n1\n2\n")
    assert "it should be 'transformation', 'replication'," in project.refused("run")
    monkeypatch.setitem(LOADERS, "lines", __name__)
    assert project.run("--skip-unchanged").json["pipeline_type"] == "lines"
    assert project.rows("total") == [(6,)]
    assert project.run("--skip-unchanged").skipped == {"items", "doubled", "total"}


@pytest.fixture
def compiled(monkeypatch):
    """The name of each pipeline that is compiled from now on."""
    names, compile_ = [], _Compiler.compile

    def counting(self, *arguments):
        names.append(self._manifest.name)
        return compile_(self, *arguments)

    monkeypatch.setattr(_Compiler, "compile", counting)
    return names


@pytest.mark.parametrize("command", ["run", "run --dag", "run --resume-latest", "apply", "seed"])
def test_a_command_compiles_once(project, compiled, command):
    project.write("seeds/items.csv", "n\n1\n")
    project.model("a", "SELECT n FROM items")
    project.run()
    plan = [project.command("plan").json["plan_id"]] if command == "apply" else []
    compiled.clear()
    assert project.command(*command.split(), *plan).code == 0
    assert len(compiled) == 1


@pytest.mark.parametrize("is_dev", ["", "1"], ids=["deployed", "dagster dev"])
def test_a_dagster_step_compiles_once_and_sees_an_edit(project, compiled, monkeypatch, is_dev):
    monkeypatch.setenv("DAGSTER_IS_DEV_CLI", is_dev)
    project.model("a", "SELECT @var(n, 0) AS n")
    defs, instance = definitions(project, vars={"n": "1"}), dg.DagsterInstance.ephemeral()
    materialize(defs, instance)
    project.model("a", "SELECT 2 * @var(n, 0) AS n")
    compiled.clear()
    materialize(defs, instance)
    assert len(compiled) == 1
    assert project.rows("a") == [(2,)]


def test_a_step_does_not_build_with_a_variable_left_open(project):
    project.model("a", "SELECT '@var(region)' AS region")
    instance = dg.DagsterInstance.ephemeral()
    with pytest.raises(dg.Failure, match="the variable 'region' has no value"):
        materialize(definitions(project), instance)
    materialize(definitions(project, vars={"region": "eu"}), instance)
    assert project.rows("a") == [("eu",)]
