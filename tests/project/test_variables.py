"""`${VAR}` in TOML and `@var` in SQL."""

import pytest


@pytest.mark.parametrize(
    ("written", "value", "schema"),
    [
        ("${AREA}", "eu", "eu"),
        ("s${AREA}", "", "s"),
        ("${AREA:-us}", "eu", "eu"),
        ("${AREA:-us}", "", "us"),
        ("${AREA:-us}", None, "us"),
        ("s${AREA:-}", None, "s"),
    ],
)
def test_environment_variables(project, monkeypatch, written, value, schema):
    monkeypatch.delenv("AREA", raising=False)
    if value is not None:
        monkeypatch.setenv("AREA", value)
    project.model("one", "SELECT '${AREA}'", "  # ${NOT_SET_ANYWHERE}", schema=written)
    project.run()
    assert project.rows(f"{schema}.one") == [("${AREA}",)]


def test_an_unset_variable_is_named_with_its_line(project):
    project.model("one", "SELECT 1", '\nintent = "${NOT_SET_ANYWHERE}"')
    message = "one.toml:2: model one: the environment variable NOT_SET_ANYWHERE is not set"
    assert message in project.refused("run")


@pytest.mark.parametrize(
    "line",
    ['token = "${SECRET}"', "token = ${SECRET}", 'tokn = "${SECRET}"', 'offline = "${SECRET}"'],
)
def test_a_secret_is_never_printed_or_stored(project, monkeypatch, line):
    monkeypatch.setenv("SECRET", "hunter2hunter2")
    project.write("rocky.toml", f'[adapter]\ntype = "duckdb"\npath = "shop.duckdb"\n{line}\n')
    project.model("one", "SELECT 1")
    for command in ("validate", "compile", "dag", "run"):
        answer = project.command(command)
        assert "hunter2" not in answer.stdout + answer.stderr
    assert project.state.exists() == (line == 'token = "${SECRET}"')
    for file in project.root.rglob("*"):
        assert file.is_dir() or b"hunter2" not in file.read_bytes()


def test_sql_variables_are_plain_text_except_in_comments(project):
    project.model("one", "SELECT @var(n), '@var(land,  pt )' -- @var(unset)")
    project.run("--var", "n=1 + 1")
    assert project.rows("one") == [(2, "pt")]
    project.run("--var", "n=3", "--var", "land=a=é")
    assert project.rows("one") == [(3, "a=é")]


def test_a_variable_without_a_value_stops_a_run_but_not_the_graph(project):
    project.model("one", "SELECT\n@var(n)")
    error = project.refused("run")
    assert "models/one.sql:2: model one: the variable 'n' has no value" in error
    assert "--var n=VALUE" in error
    assert project.command("dag").json["summary"]["total_nodes"] == 1


def test_a_misspelt_variable_draws_a_warning(project):
    project.model("one", "SELECT '@var(region, us)'")
    warning = "no model uses the variable 'regoin'\n  hint: did you mean 'region'?"
    assert warning in project.run("--var", "regoin=eu").stderr
    assert "warning" not in project.run("--var", "region=eu").stderr


@pytest.mark.parametrize("pair", ["n", "n=\udcff"])
def test_a_malformed_var_flag_is_bad_usage(project, pair):
    project.model("one", "SELECT '@var(n)'")
    assert "--var" in project.refused("run", "--var", pair, code=2)
