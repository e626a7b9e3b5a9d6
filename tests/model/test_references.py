"""Which names are dependencies, and what compiling says about them."""

import pytest

from tests.harness import INCREMENTAL


def parents(project, model):
    return project.command("compile", "--model", model).json["models_detail"][0]["depends_on"]


@pytest.mark.parametrize(
    ("sql", "depends", "value"),
    [
        ("SELECT n FROM base", True, 1),
        ('SELECT BASE.n FROM "Base"', True, 1),
        ("SELECT staging.base.n FROM staging.base", True, 1),
        ("SELECT n FROM Shop.Staging.Base", True, 1),
        ("SELECT (SELECT n FROM base)", True, 1),
        ("WITH base AS (SELECT n + 1 AS n FROM base) SELECT n FROM base", True, 2),
        ("WITH base AS (SELECT 5 AS n) SELECT n FROM base", False, 5),
        ("SELECT n FROM main.base", False, 9),
        ("SELECT 'FROM base' -- FROM base", False, "FROM base"),
    ],
)
def test_names_resolve_by_scope(project, sql, depends, value):
    project.sql("CREATE TABLE main.base AS SELECT 9 AS n")
    project.model("base", "SELECT 1 AS n", schema="staging")
    project.model("a_reader", sql)
    assert parents(project, "a_reader") == ["base"] * depends
    project.run()
    assert project.rows("a_reader") == [(value,)]


def test_depends_on_adds_to_the_sql_and_warns_of_what_it_omits(project):
    project.model("a", "SELECT 1")
    project.model("b", "SELECT 2")
    project.model("c", "SELECT * FROM a", 'depends_on = ["b"]')
    answer = project.command("compile")
    [diagnostic] = answer.json["diagnostics"]
    assert (answer.code, diagnostic["code"], diagnostic["model"]) == (0, "D011", "c")
    assert parents(project, "c") == ["a", "b"]


@pytest.mark.parametrize(
    ("sql", "sidecar", "code", "severity"),
    [
        ("SELECT id FROM t", INCREMENTAL, "E037", "Error"),
        ("SELECT max(ts) AS updated_at FROM t", INCREMENTAL, "E046", "Error"),
        (
            "FROM (SELECT k, max(ts) AS updated_at FROM t GROUP BY k) WHERE @incremental_filter",
            INCREMENTAL,
            "E046",
            "Error",
        ),
        ("SELECT * FROM t", INCREMENTAL + 'lookback = "2 days"', "W046", "Warning"),
        ("SELECT * FROM t WHERE @incremental_filter", "", "E101", "Error"),
        ("SELECT 1", 'depends_on = ["nobody"]', "E103", "Error"),
        ("SELECT * FROM m", "", "E104", "Error"),
    ],
)
def test_diagnostics(project, sql, sidecar, code, severity):
    project.model("m", sql, sidecar)
    answer = project.command("compile")
    [found] = answer.json["diagnostics"]
    assert (found["code"], found["severity"], found["model"]) == (code, severity, "m")
    is_about_a_setting = code in ("E037", "W046", "E103")
    assert found["span"]["file"] == ("models/m.toml" if is_about_a_setting else "models/m.sql")
    assert found["suggestion"]
    assert answer.code == answer.json["has_errors"] == (severity == "Error")


def test_one_broken_model_does_not_hide_another(project):
    project.model("a", "SELEC 1")
    project.model("b", "SELECT 1", "name = ")
    found = project.command("compile").json["diagnostics"]
    assert {(diagnostic["model"], diagnostic["code"]) for diagnostic in found} == {
        ("a", "E101"),
        ("b", "E100"),
    }


def test_two_pipelines_may_each_have_a_model_of_one_name(project):
    project.configure('[pipeline.other]\ntype = "transformation"\nmodels = "other"')
    project.model("report", "SELECT 1")
    project.write("other/base.sql", "SELECT 1")
    project.write("other/report.sql", "SELECT * FROM base")
    assert project.command("dag").json["execution_layers"] == [
        ["transformation:main.report", "transformation:base"],
        ["transformation:other.report"],
    ]
