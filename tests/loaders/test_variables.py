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


def test_a_misspelt_variable_is_refused(project):
    project.model("one", "SELECT '@var(region, us)' -- @var(regoin)")
    error = "no model uses the variable 'regoin'\n  hint: did you mean 'region'?"
    assert error in project.refused("run", "--var", "regoin=eu")
    project.configure('[vars]\nregoin = "eu"')
    assert "rocky.toml:12: no model uses the variable 'regoin' under [vars]" in project.refused(
        "run"
    )


def test_a_variable_is_known_if_any_model_of_the_project_uses_it(project):
    project.configure(
        '[pipeline.other]\ntype = "transformation"\nmodels = "others/**"\n[vars]\nlimit = 3'
    )
    project.model("plain/one", "SELECT 1")
    project.model("two", "SELECT @var(n, 0)")
    project.write("others/three.sql", "SELECT @var(m, 0) + @var(limit)")
    given = ("--var", "n=2", "--var", "m=4")
    project.run("--dag", *given)
    assert (project.rows("two"), project.rows("three")) == ([(2,)], [(7,)])
    project.write("others/three.toml", "broken =")
    project.run("--pipeline", "main", "--model", "one", *given)
    project.run("--pipeline", "main", "--models", "models/plain", *given)
    assert "'k'" in project.refused("run", "--pipeline", "main", "--var", "k=1")


def test_a_file_that_cannot_be_read_does_not_make_vars_unused(project):
    project.configure("[vars]\nn = 1")
    project.model("one", "SELECT @var(n)\0")
    assert "no model uses" not in project.refused("run")


def test_the_flag_wins_then_vars_then_the_default_in_the_sql(project):
    project.model("one", "SELECT '@var(a, sql)', '@var(b, sql)', '@var(c, sql)'")
    project.configure('[vars]\na = "toml"\nb = "it\'s"')
    project.run("--var", "a=flag")
    assert project.rows("one") == [("flag", "it's", "sql")]


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("1_000", "1000"),
        ("1.10", "1.10"),
        ("0.123456789012345678901", "0.123456789012345678901"),
        ("true", "true"),
        ("2026-01-15", "2026-01-15"),
        ("2026-01-15T10:00:00Z", "2026-01-15 10:00:00+00:00"),
    ],
)
def test_vars_takes_values_of_other_types(project, written, text):
    project.model("one", "SELECT '@var(x)'")
    project.configure(f"[vars]\nx = {written}")
    project.run()
    assert project.rows("one") == [(text,)]


@pytest.mark.parametrize("line", ["x = [1, 2]", "x.y = 1", "x = nan", '"x y" = 1'])
def test_vars_refuses_what_has_no_text(project, line):
    project.model("one", "SELECT '@var(x)'")
    project.configure(f"[vars]\n{line}")
    assert "rocky.toml:12: `vars.x" in project.refused("run")


def test_a_new_value_under_vars_rebuilds_a_model_and_outdates_a_plan(project):
    project.model("one", "SELECT @var(n) AS n", "[[test]]\nname = 't'\nexpect.rows = [{n = 1}]")
    project.configure("[vars]\nn = 1")
    assert project.command("test").code == 0
    project.run("--skip-unchanged")
    plan = project.command("plan").json["plan_id"]
    project.configure("[vars]\nn = 2")
    assert "have changed since the plan" in project.refused("apply", plan)
    project.run("--skip-unchanged")
    assert project.rows("one") == [(2,)]


def test_a_run_resumes_after_its_variable_was_removed(project):
    project.model("one", "SELECT error('@var(x)')")
    assert project.command("run", "--var", "x=a").code
    project.model("one", "SELECT 1")
    project.run("--resume-latest")
    assert project.rows("one") == [(1,)]


@pytest.mark.parametrize("pair", ["n", "n=\udcff"])
def test_a_malformed_var_flag_is_bad_usage(project, pair):
    project.model("one", "SELECT '@var(n)'")
    assert "--var" in project.refused("run", "--var", pair, code=2)
