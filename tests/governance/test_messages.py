"""Messages hide what is classified, and no more than that."""

import re

import pytest

from tests.dagster_integration.assets.support import definitions, events, materialize
from tests.governance.support import PUBLISHING, tagged
from tests.harness import VIEW

MERGE = '[strategy]\ntype = "merge"\nunique_key = ["id", "email"]\n'


def test_an_error_keeps_what_is_not_classified(people):
    people.model("cast_", "SELECT email::INTEGER AS n FROM users")
    people.model("misspelt", "SELECT emial FROM users")
    people.model("plain", "SELECT note::INTEGER AS n FROM raw.people")
    people.model("twice", "SELECT id, email FROM users, range(2)", MERGE)
    people.run("--model", "users")
    failing = ("cast_", "misspelt", "plain", "twice")
    errors = "".join(people.command("run", "--model", name).stderr for name in failing)
    assert "Could not convert string *** to INT32 when casting from source column email" in errors
    assert 'Referenced column "emial" not found' in errors
    assert "Could not convert string 'likes tea'" in errors
    assert "2 rows for the unique key id = 1, email = ***" in errors
    assert "ada@" not in errors


@pytest.mark.parametrize(
    ("columns", "checked"), [("id, email", "users"), ("*", "users"), ("id, email", "reader")]
)
def test_a_misspelt_tag_hides_every_column_that_it_may_mean(people, columns, checked):
    failing = '[[tests]]\ntype = "expression"\nexpression = "id > 1"\n'
    checks = {"users": "", "reader": "", checked: failing}
    tags = tagged(emial="pii") + checks["users"]
    people.model("users", f"SELECT {columns} FROM raw.people", tags)
    people.model("reader", "SELECT id, email FROM users", checks["reader"])
    errors = people.command("run").stderr
    assert re.search(r" email\b.*\n    \S+ +\*\*\*", errors) and "ada@" not in errors


@pytest.mark.parametrize(
    "strategy",
    [
        'type = "incremental"\ntimestamp_column = "{}"',
        'type = "snapshot"\nunique_key = "id"\nupdated_at = "{}"',
    ],
)
def test_text_that_is_no_time_shows_its_form_only_if_it_is_not_classified(people, strategy):
    for column, form in [("email", "***"), ("note", "'xxxxx xxx'")]:
        people.model("dated", "FROM users", f"[strategy]\n{strategy.format(column)}")
        assert f"such as {form}" in " ".join(people.command("run").stderr.split())


def test_a_unit_test_shows_given_values_and_hides_those_of_a_seed(project):
    project.configure(PUBLISHING)
    project.write("seeds/staff.csv", "id,name\n1,Ada\n")
    project.write("seeds/staff.toml", tagged(name="pii"))
    expect = '[test.expect]\nrows = [{ id = 2, name = "x" }]\n'
    given = '[[test.given]]\nref = "staff"\nrows = [{ id = 1, name = "Made up" }]\n'
    tests = f'[[test]]\nname = "real"\n{expect}[[test]]\nname = "given"\n{given}{expect}'
    project.model("names", "SELECT id, name FROM staff", tests)
    real, made_up = (failure["error"] for failure in project.command("test").json["failures"])
    assert ('id = 1, name = "***"' in real, 'name = "Made up"' in made_up) == (True, True)


def test_a_copy_has_no_watermark_where_a_model_classifies_its_timestamp(project):
    project.configure(
        PUBLISHING
        + """
[pipeline.bronze]
strategy = "incremental"
timestamp_column = "ts"
source.schema_pattern = { prefix = "src__", separator = "__", components = ["app"] }
target = { catalog_template = "shop", schema_template = "bronze_{app}" }
"""
    )
    project.sql("""
        CREATE SCHEMA src__a; CREATE SCHEMA bronze_a;
        CREATE TABLE src__a.visits AS SELECT TIMESTAMP '1987-01-01' AS ts;
        CREATE TABLE src__a.prices AS SELECT TIMESTAMP '2001-01-01' AS ts;
    """)
    project.model("seen", "SELECT ts AS seen_at FROM bronze_a.visits", tagged(seen_at="pii"))
    copied = project.run("--pipeline", "bronze")
    reconciled = project.command("state", "reconcile-watermark", "--pipeline", "bronze")
    assert "2001-01-01" in reconciled.stdout
    assert "1987-" not in copied.stdout + reconciled.stdout
    assert b"1987-" not in project.state.read_bytes()


def test_dagster_has_the_tags_of_columns_that_only_the_warehouse_names(people, instance):
    people.model("loud", "SELECT upper(COLUMNS('email')) FROM users")
    result = materialize(definitions(people), instance)
    [column] = events(result)["loud"]["dagster/column_schema"].columns
    assert (column.name, column.tags) == ("email", {"classification": "pii"})
    checked = {evaluation.asset_key.path[-1] for evaluation in result.get_asset_check_evaluations()}
    assert checked == {"users", "loud"}


def test_no_plan_is_shown_that_could_quote_a_classified_column(people):
    people.sql("CREATE TABLE raw.cards AS SELECT range + 77123456 AS card, 1 AS id FROM range(3)")
    people.model("cards", "FROM raw.cards", tagged(card="pii"))
    people.model("uses", "SELECT count(*) AS n FROM cards GROUP BY card", VIEW)
    people.model("total", "SELECT sum(n) AS n FROM uses")
    people.model("ids", "SELECT id FROM cards")
    people.run()
    answer = people.command("estimate")
    assert "771234" not in answer.stdout
    assert [e["model_name"] for e in answer.json["estimates"] if e["raw_explain"]] == ["ids"]


def test_a_checks_error_is_whole_where_its_table_has_nothing_classified(people):
    check = '[[tests]]\ntype = "expression"\nexpression = "x::INT > 0"\nseverity = "warning"\n'
    people.model("notes", "SELECT note AS x FROM users", check)
    people.model("mails", "SELECT email AS x FROM users", check)
    answer = people.run()
    assert "Could not convert string 'likes tea'" in answer.stderr
    assert "Could not convert string ***" in answer.stderr
    assert "ada@" not in answer.stdout + answer.stderr
