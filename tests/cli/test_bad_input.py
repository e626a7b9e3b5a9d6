"""Bad input gets one message that says where and what to do, and nothing is written."""

import re

import duckdb
import pytest

from tests.harness import Sandbox

CASES = {
    "broken config": (
        {"rocky.toml": "[adapter]\ntype = duckdb\n"},
        "rocky.toml:2: invalid TOML",
        "straight quotes",
    ),
    "unknown key": (
        {"rocky.toml": "[run]\nskip_unchange = true\n"},
        "rocky.toml:2: unknown key `run.skip_unchange`",
        "did you mean 'skip_unchanged'?",
    ),
    "broken sidecar": (
        {"models/good.toml": "\n[target\n"},
        "models/good.toml:2: model good: invalid TOML",
        "correct the syntax",
    ),
    "broken SQL": (
        {"models/a.sql": "SELECT 'é'\nFROM t\nWHERE WHERE"},
        "models/a.sql:3: model a: syntax error",
        "correct the SQL",
    ),
    "Jinja": (
        {"models/a.sql": "SELECT * FROM {{ ref('good') }}"},
        "models/a.sql:1: model a: syntax error",
        "Jinja is not rendered",
    ),
    "no SQL": ({"models/a.sql": "-- soon"}, "model a: there is no SQL", "write one SELECT"),
    "not a query": (
        {"models/a.sql": "DROP TABLE raw.orders"},
        "models/a.sql:1: model a: this statement is not a query",
        "one SELECT",
    ),
    "several statements": (
        {"models/a.sql": "SELECT\n1; DROP TABLE raw.orders;"},
        "models/a.sql:2: model a: there is more than one statement",
        "one SELECT",
    ),
    "unknown model": (
        {"models/a.sql": "SELECT 1", "models/a.toml": 'depends_on = ["god"]'},
        "model a: `depends_on` names the unknown model 'god'",
        "did you mean 'good'?",
    ),
    "cycle": (
        {"models/a.sql": "FROM b", "models/b.sql": "FROM c", "models/c.sql": "FROM a"},
        "dependency cycle: a -> b -> c -> a",
        "remove one of these links",
    ),
    "one target": (
        {"models/other.sql": "SELECT 1", "models/other.toml": 'target.table = "GOOD"'},
        "model other: model good (models/good.sql) also writes",
        "another `target.table`",
    ),
    "one name": (
        {"models/sub/good.sql": "SELECT 1"},
        "models/sub/good.sql:1: model good: models/good.sql has the same model name",
        "rename one file",
    ),
    "missing source": (
        {"models/a.sql": "SELECT *\nFROM raw.order"},
        "models/a.sql:2: model a: the source table shop.raw.order does not exist",
        "did you mean 'raw.orders'?",
    ),
    "file name": ({"models/my model.sql": "SELECT 1"}, "not a valid model name", "set `name`"),
    "rocky language": ({"models/a.rocky": "from t"}, "models/a.rocky", "as a .sql file"),
    "corrupt database": ({"shop.duckdb": "junk" * 5000}, "shop.duckdb", "restore the file"),
}


@pytest.mark.parametrize(("files", "problem", "way_out"), CASES.values(), ids=CASES)
def test_one_clear_message(shop, files, problem, way_out):
    shop.model("good", "SELECT * FROM raw.orders")
    for name, text in files.items():
        shop.write(name, text)
    message, *quoted, hint = shop.refused("run").splitlines()
    numbers = re.findall(r"^error: [^:]+:(\d+): ", message)
    assert [line.split(" | ")[0].strip() for line in quoted] == numbers
    assert message.startswith("error: ")
    assert problem in message
    assert way_out in hint


def test_an_unknown_model_on_the_command_line(project):
    project.model("orders", "SELECT 1")
    for command in (["run", "--model"], ["compile", "--model"], ["lineage"]):
        assert "did you mean 'orders'?" in project.refused(*command, "ordrs")


def test_a_file_that_is_not_utf8(project):
    project.write("models/a.sql", "").write_bytes("\nSELECT 'é'".encode("cp1252"))
    assert "models/a.sql:2: model a: the file is not UTF-8" in project.refused("run")


def test_a_refused_first_run_leaves_no_database(project):
    project.model("a", "SELECT * FROM raw.orders")
    assert "raw.orders does not exist" in project.refused("run")
    assert not project.database.exists()


def test_a_folder_that_duckdb_cannot_write_in(tmp_path):
    project = Sandbox(tmp_path / "final?")
    project.model("a", "SELECT 1")
    assert "rename the folder" in project.refused("run")


def test_no_config(project):
    (project.root / "rocky.toml").unlink()
    assert "rocky init" in project.refused("run")


def test_a_database_that_another_program_holds(shop):
    shop.model("a", "SELECT 1")
    config = (shop.root / "rocky.toml").read_text()
    shop.write("rocky.toml", config.replace("[adapter]", "[adapter]\ntimeout_secs = 1"))
    with duckdb.connect(shop.database):
        answer = shop.process("run")
    assert answer.code == 1
    waiting, error = answer.stderr.split("\n", 1)
    assert "waiting up to 1 s for" in waiting and "raise `timeout_secs` (1)" in error
    assert error.startswith(f"error: another connection has locked {shop.database}")
    assert shop.tables() == {"raw.orders"}
    assert not shop.state.exists()


@pytest.mark.parametrize("flags", ["--defer --defer-to", "--shadow --shadow-schema"])
def test_a_flag_value_is_not_taken_as_sql(shop, flags):
    shop.model("a", "SELECT 1")
    value = 'x"; DROP TABLE raw.orders; --'
    assert "not a valid name" in shop.refused("run", "--model", "a", *flags.split(), value)
