"""Which edits count as a change of logic."""

import shutil

import pytest

from tests.harness import EPHEMERAL, Sandbox

SQL = "SELECT id, upper(customer) AS who, CAST(updated_at AS date) AS day FROM raw.orders"


def definition_key(project, *flags):
    return project.command("compile", *flags).json["models_detail"][-1]["definition_key"]


@pytest.mark.parametrize(
    "cosmetic",
    [
        f"-- a note\n{SQL} /* and another */;\n",
        SQL.replace(" ", "\r\n\t "),
        "select id, UPPER(customer) as who, cast(updated_at as DATE) as day from raw.orders",
        "\ufeff" + SQL,
    ],
)
def test_a_cosmetic_edit_does_not_rebuild(either, cosmetic):
    either.model("m", SQL)
    either.run()
    key, rows = definition_key(either), either.rows("m")
    either.write("models/m.sql", cosmetic)
    either.write("models/m.toml", 'intent = "Who ordered"\n[tags]\nteam = "sales"')
    assert either.run().skipped == {"m"}
    assert (definition_key(either), either.rows("m")) == (key, rows)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("SELECT amount AS x", "SELECT amount + 1 AS x"),
        ("SELECT 'a' AS x", "SELECT 'A' AS x"),
        ("SELECT 'a b' AS x", "SELECT 'a  b' AS x"),
        ("SELECT '--a' AS x", "SELECT '--b' AS x"),
        ("SELECT id AS total", "SELECT id AS Total"),
        ("SELECT id AS year", "SELECT id AS YEAR"),
        ("SELECT 0.5 AS x", "SELECT 0.50 AS x"),
        ("SELECT CAST(updated_at AS date)", "SELECT CAST(updated_at AS DATE)"),
        ("SELECT id, amount", "SELECT amount, id"),
        ("SELECT '{\"k\":[1]}'->>'k[0]' AS x", "SELECT '{\"k\":[1]}'->>'$.k[0]' AS x"),
    ],
)
def test_an_edit_that_can_change_a_value_or_a_name_rebuilds(either, before, after):
    either.model("m", f"{before} FROM raw.orders")
    either.run()
    either.model("m", f"{after} FROM raw.orders")
    assert either.run().reason("m") == "logic changed: its SQL or strategy was edited"
    expected = f"({after} FROM raw.orders)"
    assert either.rows("m") == either.rows(expected)
    assert either.sql("DESCRIBE m") == either.sql(f"DESCRIBE FROM {expected}")


@pytest.mark.parametrize(
    "condition",
    ["amount > @var(least, 0)", "amount::TEXT > '@var(least, 0)'", "amount > @var(least)"],
)
def test_a_variable_changes_the_logic_key_but_not_the_definition(either, condition):
    either.model("m", f"SELECT id FROM raw.orders WHERE {condition}")
    either.run("--var", "least=0")
    assert either.run("--var", "least=0").skipped == {"m"}
    assert (
        either.run("--var", "least=15").reason("m") == "logic changed: a variable has another value"
    )
    assert either.rows("m") == [(2,)]
    assert definition_key(either, "--var", "least=1") == definition_key(either, "--var", "least=2")


def test_a_variable_that_holds_syntax_still_gives_stable_keys(either):
    either.model("m", "SELECT id FROM raw.orders @var(clause, WHERE id = 1)")
    either.run()
    either.model("m", "select id\nfrom raw.orders -- note\n@var(clause, WHERE id = 1);")
    assert either.run().skipped == {"m"}
    either.run("--var", "clause=WHERE id = 2")
    assert either.rows("m") == [(2,)]


def test_an_edit_to_an_ephemeral_parent_is_an_edit_to_its_reader(either):
    either.model("big", "SELECT id FROM raw.orders WHERE amount > 0", EPHEMERAL)
    either.model("m", "SELECT id FROM big")
    either.run()
    assert either.run().skipped == {"m"}
    either.model("big", "SELECT id FROM raw.orders WHERE amount > 15")
    assert "logic changed" in either.run().reason("m")
    assert either.rows("m") == [(2,)]


def test_a_surrogate_key_is_logic(either):
    either.model("m", "SELECT id, customer FROM raw.orders")
    for column in ("id", "customer"):
        either.write("models/m.toml", f'[[surrogate_key]]\nname = "k"\ncolumns = ["{column}"]')
        either.run()
        assert either.rows("m", "k") == either.rows("raw.orders", f"md5({column}::TEXT)")


def test_the_definition_is_the_same_wherever_the_tables_are(shop):
    shop.model("parent", "SELECT 1 AS id", schema="prod")
    shop.model("child", "SELECT id FROM prod.parent", schema="prod")
    key = definition_key(shop)
    shop.model("parent", "SELECT 1 AS id", schema="dev")
    shop.model("child", "SELECT id FROM parent", schema="dev")
    assert definition_key(shop) == key


def test_moving_the_project_rebuilds_nothing(either, tmp_path):
    either.model("m", SQL)
    either.run()
    moved = Sandbox(tmp_path / "elsewhere")
    shutil.copytree(either.root, moved.root, dirs_exist_ok=True)
    assert moved.run().skipped == {"m"}
    assert moved.rows("m", "who") == [("A",), ("B",)]
