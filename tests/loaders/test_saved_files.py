"""A file gives the same tables however it was saved, or a message that names the cause."""

import shutil

import pytest

from rocky_engine.adapters.adapter import dialect_named
from rocky_engine.errors import ProjectError, SqlError
from rocky_engine.loaders.project import find_config
from tests.harness import BASE_CONFIG, VIEW, Sandbox
from tests.strategies.seeds.support import seed, write_seed

CONFIG = BASE_CONFIG.format(database="shop.duckdb")
IN_S = 'target.schema = "s"'


def test_a_mere_save_rebuilds_nothing(project):
    project.configure("[run]\nskip_unchanged = true")
    write_seed(project, 'id,note\n1,"é\nb"\n', 'column_types.id = "INTEGER"')
    project.model("a", "-- é\nSELECT note, 'x\ny' AS t\nFROM seeds.items\n", schema="s")
    seed(project)
    project.run()
    for newline in ("\r\n", "\r"):
        for path in project.root.rglob("*"):
            if path.suffix in (".sql", ".toml", ".csv"):
                path.write_text(path.read_text("utf-8-sig"), "utf-8-sig", newline=newline)
        assert seed(project).json["tables_skipped"] == 1
        assert project.run().skipped == {"items", "a"}
    assert project.rows("s.a") == [("é\nb", "x\ny")]


@pytest.mark.parametrize("space", ["\u00a0", "\u200b", "\u3000"], ids=ascii)
def test_a_pasted_space_is_a_space_outside_quotes(project, space):
    sql = f"/* it's */ SELECT x, 'a{space}b' AS \"c{space}d\"\n  FROM b \nWHERE x = 1; "
    check = '[[tests]]\ntype = "expression"\nexpression = "x IN (SELECT x FROM b WHERE x = 1)"'
    project.model("b", "SELECT unnest([1, 2]) AS x", schema="s")
    project.model("a", sql.replace(" ", space), check.replace("M b ", f"M{space}b{space}"))
    project.run("--skip-unchanged", "--skip-evidence", "content")
    assert project.rows("a", f'x, "c{space}d"') == [(1, f"a{space}b")]
    project.model("a", sql)
    assert "a" in project.run("--skip-unchanged", "--skip-evidence", "content").skipped


@pytest.mark.parametrize("dialect", ["duckdb", "trino"])
def test_a_curly_quote_is_refused_only_outside_quotes(dialect):
    analyze = dialect_named(dialect).analyze
    analyze("SELECT '\u2019' AS \"\u201c\" -- \u2018")
    with pytest.raises(SqlError, match="\u201cid\u201d has a curly quote") as refusal:
        analyze("SELECT\n1 AS \u201cid\u201d")
    assert refusal.value.line == 2


def test_letter_case_and_the_encoding_of_accents(project):
    project.write(
        "rocky.toml",
        CONFIG.replace('"transformation"', '"transformation"\nmodels = "models/**/*.sql"'),
    )
    project.write("models/Orders.SQL", "SELECT '@VAR(country, PT)'")
    project.write("models/orders.TOML", 'group = "marts"')
    project.write("models/Groups/Marts.toml", 'schema_template = "marts"')
    project.write("models/front.sql", f"--- TOML\u00a0\n{IN_S}\n---\nSELECT 1")
    project.write("models/cafe\u0301.sql", "SELECT 1")
    project.write("models/caf\u00e9.toml", 'name = "cafe"')
    project.write("seeds/Items.CSV", "cafe\u0301\n1\n")
    project.write("seeds/items.TOML", 'column_types."caf\u00e9" = "VARCHAR"')
    assert "warning" not in seed(project).stderr + project.run().stderr
    assert project.tables() == {"marts.Orders", "s.front", "main.cafe", "seeds.Items"}
    assert project.rows("marts.orders") == [("PT",)]
    assert project.rows("seeds.items") == [("1",)]


def test_litter_is_passed_over_and_a_hidden_extension_is_named(project):
    project.model("a", "SELECT 1")
    for name in ("._a.sql", ".#a.sql", "a.sql~", "~$a.sql", ".DS_Store", ".old/a.sql"):
        project.write(f"models/{name}", "\0")
    assert "warning" not in project.run().stderr
    project.write("models/a.toml.txt", VIEW)
    project.write("models/c.tml", VIEW)
    project.write("seeds/b.csv.txt", "id\n1\n")
    (project.root / "models" / "shared").symlink_to("gone")
    errors = project.refused("run")
    assert "rename it to a.toml" in errors and "rename it to c.toml" in errors
    assert "models/shared: the link leads nowhere" in errors
    assert "rename it to b.csv" in project.refused("seed")


REFUSED = {
    "UTF-16": ("models/a.toml", IN_S.encode("utf-16"), "a.toml:1: model a: the file is not UTF-8"),
    "UTF-16, unmarked": ("models/a.toml", IN_S.encode("utf-16-le"), "TOML needs UTF-8"),
    "the same in SQL": ("models/a.sql", "SELECT 1".encode("utf-16-le"), "NUL"),
    "1252 with CR": ("models/a.sql", "SELECT\r1,\r'é'".encode("cp1252"), "a.sql:3: model a"),
    "no-break space": ("models/a.toml", 'name\u00a0= "a"'.encode(), "plain spaces"),
    "curly quotes": ("models/a.toml", "name = \u201ca\u201d".encode(), "straight quotes"),
    "key in capitals": ("models/a.toml", b'[Strategy]\ntype = "view"', "did you mean 'strategy'?"),
    "padded path": ("rocky.toml", CONFIG.replace(".duckdb", ".duckdb ").encode(), "with a space"),
}


@pytest.mark.parametrize(("name", "content", "message"), REFUSED.values(), ids=REFUSED)
def test_the_cause_is_named(project, name, content, message):
    project.model("a", "SELECT 1")
    project.write(name, "").write_bytes(content)
    assert message in project.refused("run")


@pytest.fixture
def case_sensitive(project):
    if (project.root / "ROCKY.TOML").exists():
        pytest.skip("this file system ignores letter case")


@pytest.mark.usefixtures("case_sensitive")
def test_two_sidecars_that_differ_only_by_case(project):
    project.model("a", "SELECT 1", IN_S)
    project.write("models/A.toml", VIEW)
    assert "A.toml and a.toml differ only in letter case" in project.refused("run")


@pytest.mark.usefixtures("case_sensitive")
@pytest.mark.parametrize("folder", ["models", "contracts", "seeds"])
def test_a_folder_in_capitals(project, folder):
    shutil.rmtree(project.root / folder, ignore_errors=True)
    (project.root / folder.title()).mkdir()
    assert f"rename it to {folder}" in project.refused("seed" if folder == "seeds" else "run")


@pytest.mark.parametrize("folder", ["a[1]", "a*"])
def test_the_projects_folder_is_no_glob(tmp_path, folder):
    Sandbox(tmp_path / "a1").write("x.csv", "n\n2\n")
    project = Sandbox(tmp_path / folder)
    project.configure('[run]\nskip_unchanged = true\nskip_evidence = "content"')
    project.model("m", "SELECT n FROM read_csv('x.csv')")
    for n in (1, 3):
        project.write("x.csv", f"n\n{n}\n")
        project.run()
        assert project.rows("m") == [(n,)]
    assert project.run().skipped == {"m"}


def test_a_folder_that_looks_like_a_partition_is_refused(tmp_path):
    project = Sandbox(tmp_path / "k=v")
    project.write("x.csv", "n\n1\n")
    project.model("m", "FROM read_csv('x.csv')")
    assert "the folder k=v, of which DuckDB would make a column" in project.refused("run")
    project.model("m", "FROM read_csv('x.csv', hive_partitioning = false)")
    project.run()
    assert project.rows("m") == [(1,)]


def test_a_config_in_other_capitals_is_not_passed_over(project):
    inner = project.write("inner/Rocky.toml", CONFIG).parent
    with pytest.raises(ProjectError, match=r"Rocky\.toml is spelled"):
        find_config(inner)


def test_checks_in_the_wrong_place_are_pointed_out(project):
    project.model("m", "SELECT 1 AS n")
    project.write("models/schema.yml", "version: 2")
    assert "schema.yml: YAML is not read" in project.run().stderr
    project.model("m", "SELECT 1 AS n", '[[test]]\ntype = "not_null"\ncolumn = "n"')
    assert "is [[tests]]" in project.refused("run")
