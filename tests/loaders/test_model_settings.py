"""Sidecars, frontmatter, folder defaults, groups and surrogate keys."""

import re
from hashlib import md5

import pytest

from tests.harness import INCREMENTAL, VIEW

KEY = '[[surrogate_key]]\nname = "{}"\ncolumns = {}\n'


def details(project):
    return {detail["name"]: detail for detail in project.command("compile").json["models_detail"]}


def test_a_sidecar_renames_the_model_and_its_table(project):
    project.model("file", "SELECT 1", 'name = "model"\ntarget = { schema = "s", table = "t" }')
    project.model("reader", "SELECT * FROM model")
    project.run()
    assert project.tables() == {"s.t", "main.reader"}
    assert project.rows("reader") == [(1,)]


def test_frontmatter_is_read_and_keeps_line_numbers(project):
    head = '---toml\n[target]\nschema = "s"\n---\n'
    project.model("one", head + "SELECT 1")
    project.run()
    assert project.rows("s.one") == [(1,)]
    project.model("one", head + "SELECT 1\nFROM FROM")
    assert "models/one.sql:6: model one" in project.refused("run")


@pytest.mark.parametrize(
    ("sql", "sidecar", "message"),
    [
        ("---toml\nSELECT 1", None, "one.sql:1: model one: the ---toml block is never closed"),
        ("---toml\n\nname = x\n---\nSELECT 1", None, "one.sql:3: model one: invalid TOML"),
        ("-- hi\n---toml\n---\nSELECT 1", None, "one.sql:2: model one: the ---toml block is not"),
        ("---toml\n---\nSELECT 1", "", "both frontmatter and the sidecar"),
    ],
)
def test_wrong_frontmatter(project, sql, sidecar, message):
    project.model("one", sql, sidecar)
    assert message in project.refused("run")


def test_sidecar_beats_group_beats_defaults(project):
    project.write("models/_defaults.toml", '[target]\nschema = "folder"\n' + INCREMENTAL)
    project.write(
        "models/groups/g.toml",
        'schema_template = "g_{region}"\ntags = { a = "group", b = "group" }\n' + VIEW,
    )
    sql = "SELECT DATE '2026-01-01' AS updated_at"
    project.model("plain", sql)
    project.model("grouped", sql, 'group = "g"\nargs.region = "eu"')
    own = 'group = "g"\ntags.b = "own"\nstrategy.type = "full_refresh"'
    project.model("own", sql, own, schema="mine")
    project.model("below/nested", sql)
    project.run()
    assert project.tables() == {"folder.plain", "g_eu.grouped", "mine.own", "folder.nested"}
    found = details(project)
    assert {name: detail["strategy"]["type"] for name, detail in found.items()} == {
        "plain": "incremental",
        "grouped": "view",
        "own": "full_refresh",
        "nested": "incremental",
    }
    assert found["own"]["tags"] == {"a": "group", "b": "own"}


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ('group = "mart"', "did you mean 'marts'?"),
        ('group = "marts"', "set `region` under [args]"),
        ('group = "marts"\nargs.region = "a-b"', "gives the invalid name 'm_a-b'"),
        ('group = "marts"\nargs.region = 1.5', "`args.region` is invalid"),
        ('group = "marts"\nargs.region = "a"\ntarget.schema = "s"', "remove [args]"),
        ('group = "marts"\ntarget.schema = "s"', "enforces its own"),
        ('group = "marts"\nargs.region = "a"\n' + VIEW, "`strategy` is set here"),
        ('depends_on = "other"', "`depends_on` is invalid: it should be a list"),
        ('[surrogate_key]\nname = "k"', "each written [[surrogate_key]]"),
        (KEY.format("k", "[]"), "`surrogate_key.0.columns` is invalid: it should not be empty"),
        ('target.schema = "a.b"', "'a.b' is not a valid name"),
        ("skip.eligable = true", "did you mean 'eligible'?"),
        ('strategy.type = "veiw"', "did you mean 'view'?"),
        ('strategy.type = "dynamic_table"', "`strategy.target_lag` is missing"),
        ('strategy.type = "incremental"', "`strategy.timestamp_column` is missing"),
        ('strategy.timestamp_column = "t"', "it has no `type`"),
        (INCREMENTAL + 'watermark = "t"', "keep one"),
        (INCREMENTAL + 'lookback = "2"', "`strategy.lookback` is invalid"),
    ],
)
def test_a_wrong_sidecar_is_named(project, sidecar, message):
    project.write(
        "models/groups/marts.toml", 'schema_template = "m_{region}"\nenforce = true\n' + VIEW
    )
    project.model("one", "SELECT 1", sidecar)
    error = project.refused("run")
    assert re.match(r"error: models/one.toml:\d: model one: ", error)
    assert message in error


def test_wrong_defaults_are_reported_once(project):
    project.write("models/_defaults.toml", 'name = "x"')
    project.model("one", "SELECT 1")
    project.model("two", "SELECT 2")
    assert project.refused("run").count("models/_defaults.toml:1: unknown key `name`") == 1


def test_watermark_is_another_name_for_timestamp_column(project):
    project.model("one", "SELECT 1 AS t", '[strategy]\ntype = "incremental"\nwatermark = "t"')
    assert details(project)["one"]["strategy"]["timestamp_column"] == "t"


def test_surrogate_keys_have_dbts_values(project):
    sql = """SELECT * FROM (VALUES (1, 'é'), (2, NULL)) v(id, "order") -- a comment"""
    project.model("keyed", sql, KEY.format("k", '["id", "order"]'))
    project.run()
    assert project.rows("keyed") == [
        (1, "é", md5("1-é".encode()).hexdigest()),
        (2, None, md5(b"2-_dbt_utils_surrogate_key_null_").hexdigest()),
    ]


def test_a_surrogate_key_may_not_take_a_columns_name(project):
    project.model("keyed", "SELECT 1 AS id", KEY.format("ID", '["id"]'))
    assert "the surrogate key 'ID' has the name of another column" in project.refused("run")
