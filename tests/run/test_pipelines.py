"""`rocky run --dag`."""

import pytest


def pipeline(name, depends_on=""):
    keys = f'type = "transformation"\nmodels = "{name}"\ndepends_on = [{depends_on}]'
    return f"[pipeline.{name}]\n{keys}\n"


@pytest.fixture
def three(shop):
    """Declared in the wrong order: main reads middle's table, and middle depends on base."""
    shop.configure(pipeline("middle", '"base"') + pipeline("base"))
    shop.model("report", "SELECT n + 1 AS n FROM doubled")
    shop.write("middle/doubled.sql", "SELECT 2 * (FROM query_table('counted')) AS n")
    shop.write("base/counted.sql", "SELECT count(*) AS n FROM raw.orders")
    return shop


def test_pipelines_run_in_declared_and_in_read_order(three):
    answer = three.run("--dag")
    assert (answer.built, answer.json["status"]) == ({"counted", "doubled", "report"}, "Success")
    assert "warnings" not in answer.json
    assert three.rows("report") == [(5,)]
    assert three.command("history").json["count"] == 3


@pytest.mark.parametrize("sql", ["SELECT error('no') AS n", "SELECT n FROM raw.absent"])
def test_a_failed_pipeline_holds_back_those_below_it(three, sql):
    three.write("middle/doubled.sql", sql)
    answer = three.command("run", "--dag")
    assert (answer.code, [entry["model"] for entry in answer.json["contained"]]) == (2, ["report"])
    assert three.tables() == {"raw.orders", "main.counted"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (pipeline("middle", '"bsae"') + pipeline("base"), "did you mean 'base'?"),
        (pipeline("middle", '"base"') + pipeline("base", '"middle"'), "pipeline dependency cycle"),
        (pipeline("base") + '[pipeline.copy]\ntype = "quality"', "not built"),
    ],
)
def test_a_project_that_cannot_run_whole_is_refused_before_any_pipeline(three, config, message):
    three.configure(config)
    assert message in three.refused("run", "--dag")


def test_a_dependency_through_a_users_view_sets_the_order_too(three):
    three.run("--dag")
    three.sql("CREATE VIEW raw.v AS FROM main.counted; DELETE FROM raw.orders")
    three.model("report", "SELECT n FROM raw.v")
    three.run("--dag")
    assert three.rows("report") == [(0,)]


def test_two_pipelines_that_write_one_table_are_refused(three):
    three.write("base/report.sql", "SELECT 1 AS n")
    assert "both write shop.main.report" in three.refused("run", "--dag")


def test_a_resume_says_that_it_covers_one_pipeline(three):
    three.write("base/counted.sql", "SELECT error('no') AS n")
    three.command("run", "--dag")
    three.write("base/counted.sql", "SELECT 1 AS n")
    assert "only the pipeline base is resumed" in three.run("--resume-latest").stderr


@pytest.mark.parametrize("sql", ["FROM query_table('z')", "FROM raw.shown", "FROM rows_of('z')"])
def test_a_model_that_is_named_in_a_string_is_built_first(shop, sql):
    shop.model("base", "SELECT 1 AS n")
    shop.model("z", "FROM base")
    shop.run()
    shop.sql("CREATE VIEW raw.shown AS FROM query('FROM main.z')")
    shop.sql("CREATE MACRO rows_of(name) AS TABLE FROM query_table(name)")
    shop.model("base", "SELECT 2 AS n")
    shop.model("reader", sql)
    shop.model("below", "FROM reader")
    shop.model("last", "FROM below")  # the longest path starts first
    shop.run("--parallel", "1")
    assert shop.rows("last") == [(2,)]
