"""A relative path in SQL is the project's, though the working directory has a file of that name."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from rocky_engine.cli.main import rocky
from rocky_engine.sql.paths import with_project_paths
from tests.harness import VIEW, Sandbox, opened

READS = {
    "text": "SELECT content[3]::INT FROM read_text('data/n.csv')",
    "bytes": "SELECT decode(content)[3]::INT FROM system.main.READ_BLOB('./data/n.csv')",
    "listed": "SELECT DISTINCT content[3]::INT FROM read_text(['data/n.csv', 'data/' || 'n.csv'])",
    "globbed": "SELECT count(*) FROM glob('data/n.csv') WHERE file LIKE '%shop%'",
    "sniffed": "SELECT count(*) FROM sniff_csv('data/n.csv') WHERE prompt LIKE '%shop%'",
    "computed": "FROM read_csv('data/' || 'n' || '.csv', header = true)",
    "computed_list": "FROM read_csv(list_transform(['n'], lambda p: 'data/' || p || '.csv'))",
    "dollars": "SELECT content[3]::INT FROM read_text($$data/n.csv$$)",
    "bare": "SELECT n FROM range(1), 'data/n.csv'",
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    project = Sandbox(tmp_path / "shop [1], o'clock")
    project.write("data/n.csv", "n\n1\n")
    (tmp_path / "elsewhere/data").mkdir(parents=True)
    (tmp_path / "elsewhere/data/n.csv").write_text("n\n2\n")
    monkeypatch.chdir(tmp_path / "elsewhere")
    return project


def define(shop, statement):
    with opened(shop.database) as connection:
        connection.execute(statement)


@pytest.mark.parametrize("sidecar", ["", VIEW])
def test_a_model_reads_the_projects_file(shop, sidecar):
    for name, sql in READS.items():
        shop.model(name, sql, sidecar)
    shop.model("reader", "FROM computed")
    shop.run()
    shop.run("--model", "reader")
    assert {name: shop.rows(name) for name in READS} == {name: [(1,)] for name in READS}


def test_checks_and_unit_tests_read_the_projects_file(shop):
    shop.write("data/seed.sql", "CREATE TABLE t (n INT); COPY t FROM 'data/n.csv'")
    define(shop, "CREATE TABLE t AS SELECT 1 AS n")
    sidecar = f"""
        [[tests]]
        type = "expression"
        expression = "n = ({READS["text"]})"
        [[test]]
        name = "adds"
        expect.rows = [{{ n = 1 }}]
    """
    shop.model("m", f"SELECT n * ({READS['text']}) AS n FROM t", sidecar)
    shop.run()
    assert shop.command("test").code == shop.command("test", "--declarative").code == 0


def test_a_hook_reads_and_writes_in_the_project(shop):
    shop.write("seeds/s.csv", "n\n0\n")
    hooks = ["INSERT INTO seeds.s FROM 'data/n.csv'", "COPY seeds.s TO 'data/out.csv'"]
    shop.write("seeds/s.toml", f"post_hook = {hooks}")
    assert shop.command("seed").code == 0
    assert (shop.root / "data/out.csv").read_text() == "n\n0\n1\n"


def test_the_shell_reads_the_projects_file_through_a_view(shop):
    define(shop, "CREATE VIEW theirs AS FROM 'data/n.csv'")
    before, arguments = Path.cwd(), ["--config", str(shop.root), "shell", "-o", "md"]
    assert "| 1 |" in CliRunner().invoke(rocky, arguments, input="FROM theirs").stdout
    assert Path.cwd() == before


@pytest.mark.parametrize(
    ("definition", "sql"),
    [
        ("VIEW theirs AS FROM 'data/n.csv'", "FROM theirs"),
        ("VIEW theirs AS FROM read_csv(['data/n.csv'])", "FROM theirs"),
        ("MACRO theirs(p) AS TABLE FROM read_csv(p)", "FROM theirs('data/n.csv')"),
        ("MACRO theirs(p) AS TABLE FROM read_csv('data/' || p || '.csv')", "FROM theirs('n')"),
        ("TABLE unused (n INT)", 'FROM "data/n.csv"'),
        ("TABLE unused (n INT)", "FROM query_table('data/n.csv')"),
    ],
)
def test_a_path_that_cannot_be_edited_is_refused_only_if_it_finds_another_file(
    tmp_path, monkeypatch, definition, sql
):
    shop = Sandbox(tmp_path / "shop")
    shop.write("data/n.csv", "n\n1\n")
    stray = shop.write("elsewhere/data/n.csv", "n\n2\n")
    shop.write("README.md", "")
    shop.write("elsewhere/README.md", "")
    monkeypatch.chdir(shop.root / "elsewhere")
    define(shop, f"CREATE {definition}")
    shop.model("m", sql)
    assert "'data/n.csv', which DuckDB would take from" in shop.refused("run")
    stray.unlink()
    shop.run()
    assert shop.rows("m") == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a IS DISTINCT FROM 'a.csv', 'b.csv', trim('a' FROM 'a.csv') FROM t",
        "FROM t JOIN u ON t.f IN ('a.csv', 'b.csv') WHERE f GLOB ('a') ORDER BY 1, 'a.csv'",
        "FROM t, unnest(['a.csv', 'b.csv']), (VALUES ('a.csv'), ('b.csv')) SELECT 1, 'c.csv'",
        "FROM read_orders('eu'), raw.json, \"a.csv\" -- read_text('a')",
        "FROM read_csv(['/a.csv', '~/a.csv', 's3://b/a.csv']), read_csv('s3://b/' || 'a.csv')",
        "ATTACH ':memory:' AS m; INSERT INTO t VALUES ('a.csv'), ('b.csv')",
    ],
)
def test_other_text_is_left_alone(sql):
    assert with_project_paths(sql, Path("/shop")) == sql
