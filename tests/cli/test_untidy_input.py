"""Files as people save them, and names as people choose them, just work."""

import pytest

from tests.harness import EPHEMERAL, INCREMENTAL, ORDERS, THIRD_ORDER, VIEW, Sandbox

MICROBATCH = INCREMENTAL.replace("incremental", "microbatch")


def test_files_saved_on_windows_mean_the_same(project):
    project.model("a", "---toml\ntarget.schema = 's'\n---\n-- note\nSELECT 'x\ny' AS t\n")
    project.model("b", "SELECT t\nFROM a;\n", schema="s")
    before = project.command("compile").json["models_detail"]
    for path in [*project.root.rglob("*.toml"), *project.root.rglob("*.sql")]:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert project.command("compile").json["models_detail"] == before
    project.run()
    assert project.rows("s.b") == [("x\ny",)]


@pytest.mark.parametrize("ending", [";", " -- done; really", ";\n/* a; b */\n;"])
def test_a_trailing_semicolon_or_comment(shop, ending):
    kinds = {"whole": "", "seen": VIEW, "added": INCREMENTAL, "batched": MICROBATCH}
    shop.model("inlined", "SELECT * FROM raw.orders" + ending, EPHEMERAL)
    for name, sidecar in kinds.items():
        shop.model(name, "SELECT * FROM inlined" + ending, sidecar)
    shop.run()
    shop.sql(THIRD_ORDER)
    shop.run()
    for name in kinds:
        assert shop.rows(name, "id") == [(1,), (2,), (3,)]


def test_keywords_as_names(tmp_path):
    project = Sandbox(tmp_path, "select.duckdb")
    project.sql(ORDERS)
    sidecar = INCREMENTAL.replace("updated_at", "when") + 'unique_key = "from"\n'
    sql = 'SELECT id AS "from", updated_at AS "when" FROM raw.orders WHERE @incremental_filter'
    project.model("order", sql, sidecar + 'filter_column = "updated_at"', schema="group")
    project.model("table", 'SELECT "order"."from" FROM "order"', VIEW)
    project.run()
    project.sql(THIRD_ORDER)
    project.run("--skip-unchanged")
    assert project.rows('"table"') == [(1,), (2,), (3,)]


def test_spaces_quotes_and_wildcards_in_paths(tmp_path):
    project = Sandbox(tmp_path / """Ann's "new" [é] 100% #1""", "my shop's.duckdb")
    project.model("sub folder/a", "SELECT 1")
    project.model("b", "SELECT * FROM a", VIEW)
    project.run("--skip-unchanged")
    assert "a" in project.run("--skip-unchanged").skipped
    assert project.rows("b") == [(1,)]
    assert project.command("history").json["count"] == 2
