"""Names that come to mean each other's tables, while the SQL and the set of inputs stay."""

import pytest

from tests.harness import EPHEMERAL, VIEW, opened

CONTENT = '[run]\nskip_unchanged = true\nskip_evidence = "content"\n'
DEV_TARGET = '\n[targets.dev]\nschema = "dev_{schema}"\n'
LEAD = "SELECT ours.amount - theirs.amount AS lead FROM ours, theirs"


def name_the_orders(project, first, second, sidecar=""):
    for name, number in ((first, 1), (second, 2)):
        target = f'{sidecar}[target]\ntable = "order_{number}"\n'
        project.model(name, f"SELECT amount FROM raw.orders WHERE id = {number}", target)


@pytest.mark.parametrize("sidecar", ["", VIEW], ids=["tables", "views"])
def test_two_parents_that_swap_names_rebuild_their_reader(either, sidecar):
    name_the_orders(either, "ours", "theirs", sidecar)
    either.model("lead", LEAD)
    either.run()
    name_the_orders(either, "theirs", "ours", sidecar)
    either.run()
    assert either.rows("lead") == [(10,)]


@pytest.mark.parametrize("query", [LEAD, "FROM inlined"])
def test_a_view_that_follows_such_a_swap_later_rebuilds_its_reader(content, query):
    name_the_orders(content, "ours", "theirs")
    content.model("inlined", LEAD, EPHEMERAL)
    content.model("lead", query, VIEW)
    content.model("reader", "FROM lead UNION FROM lead")
    content.run()
    assert content.run("--exclude", "lead").built == set()
    name_the_orders(content, "theirs", "ours")
    content.run("--exclude", "lead")
    content.run()
    assert content.rows("reader") == [(10,)]


def test_so_does_one_that_was_being_edited_meanwhile(content):
    name_the_orders(content, "ours", "theirs")
    content.model("lead", LEAD, VIEW)
    content.model("reader", "FROM lead")
    content.run()
    name_the_orders(content, "theirs", "ours")
    content.model("lead", f"{LEAD}, raw.orders")
    content.run("--exclude", "lead")
    content.model("lead", LEAD)
    content.run()
    assert content.rows("reader") == [(10,)]


def test_so_does_one_whose_reader_is_in_another_pipeline(shop):
    shop.configure(CONTENT + '[pipeline.two]\ntype = "transformation"\nmodels = "two/**"')
    shop.model("lead", LEAD, VIEW)
    shop.write("two/reader.sql", "FROM main.lead")
    for names in (("ours", "theirs"), ("theirs", "ours")):
        name_the_orders(shop, *names)
        shop.run("--pipeline", "main")
        shop.run("--pipeline", "two")
    assert shop.rows("reader") == [(10,)]
    assert shop.run("--pipeline", "two").skipped == {"reader"}


def test_so_does_one_over_a_table_and_an_ephemeral_model(content):
    content.model("lead", LEAD, VIEW)
    content.model("reader", "FROM lead")
    for inlined, stored, flags in (
        ("ours", "theirs", ()),
        ("theirs", "ours", ("--exclude", "lead")),
    ):
        content.model(inlined, "SELECT 1 AS amount", EPHEMERAL)
        content.model(stored, "SELECT 2 AS amount", '[target]\ntable = "two"')
        content.run(*flags)
    content.run()
    assert content.rows("reader") == [(1,)]


def test_a_views_reader_skips_whether_or_not_the_view_is_selected(content):
    name_the_orders(content, "ours", "theirs")
    content.model("e1", "FROM theirs", EPHEMERAL)
    content.model("e2", "FROM ours", EPHEMERAL)
    query = (
        "WITH q AS (FROM e2) FROM q, e1, raw.orders SELECT (FROM ours) AS x ORDER BY (FROM theirs)"
    )
    content.model("v", query, VIEW)
    content.model("reader", "FROM v")
    content.run()
    assert content.run("--model", "reader").built == set()
    content.model("another", "FROM ours UNION ALL FROM e1", EPHEMERAL)
    assert content.run().built == set()


def test_ephemeral_models_that_swap_names_and_their_case(content):
    content.model("lead", LEAD)
    for first, second in (("ours", "Theirs"), ("theirs", "Ours")):
        for file in content.root.glob("models/*[ri]s.*"):
            file.unlink()
        content.model(first, "SELECT 1 AS amount", EPHEMERAL)
        content.model(second, "SELECT 2 AS amount", EPHEMERAL)
        content.run()
    assert content.rows("lead") == [(1,)]


def test_an_ephemeral_model_that_takes_the_query_of_one_in_depends_on(content):
    for first, second, unread in ("aba", "bcc"):
        content.model(first, "SELECT 1 AS v", EPHEMERAL)
        content.model(second, "SELECT 2 AS v", EPHEMERAL)
        content.model("m", "FROM b", f'depends_on = ["{unread}"]')
        content.run()
    assert content.rows("m") == [(1,)]


def attach_files(project, statement, first, second):
    for number in (1, 2):
        if not (file := project.root / f"{number}.duckdb").exists():
            with opened(file) as connection:
                connection.execute(statement.format(number))
    project.configure(f'{CONTENT}[adapter.attach]\n{first} = "1.duckdb"\n{second} = "2.duckdb"')


@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_attached_files_that_swap_catalogs(shop, kind):
    shop.model("m", "SELECT x.v - y.v AS v FROM a.main.t AS x, b.main.t AS y")
    for catalogs in ("ab", "ba"):
        attach_files(shop, f"CREATE {kind} t AS SELECT {{}} AS v", *catalogs)
        shop.run()
    assert shop.rows("m") == [(1,)]
    assert shop.run().skipped == {"m"}


@pytest.mark.parametrize(
    ("statement", "value"),
    [
        ("CREATE MACRO places(x) AS round(x, {})", "b.main.places(1.234)"),
        ("CREATE TYPE places AS DECIMAL(5, {})", "1.234::b.main.places"),
    ],
)
def test_a_catalog_that_passes_to_a_file_with_other_definitions(shop, statement, value):
    shop.model("m", f"SELECT ({value})::TEXT AS v")
    for catalogs in ("ab", "bc"):
        attach_files(shop, statement, *catalogs)
        shop.run()
    assert shop.rows("m") == [("1.2",)]
    assert shop.run().skipped == {"m"}


def test_a_parent_deferred_to_another_table_that_is_read_anyway(content):
    content.model("p", "SELECT 0 AS v")
    content.model("m", "SELECT p.v FROM p, s1.p AS a, s2.p AS b")
    content.sql("CREATE SCHEMA s1; CREATE TABLE s1.p AS SELECT 1 AS v")
    content.sql("CREATE SCHEMA s2; CREATE TABLE s2.p AS SELECT 2 AS v")
    for schema in ("s1", "s2"):
        content.run("--model", "m", "--defer", "--defer-to", schema)
    assert content.rows("m") == [(2,)]


def test_swapped_parents_that_are_deferred_to_other_models_tables(content):
    content.model("lead", LEAD)
    content.sql("CREATE SCHEMA other")
    for number in (1, 2):
        content.sql(f"CREATE TABLE other.order_{number} AS SELECT {number} AS amount")
        target = f'[target]\nschema = "other"\ntable = "order_{number}"'
        content.model(f"later_{number}", "FROM lead", target)
    for names in (("ours", "theirs"), ("theirs", "ours")):
        name_the_orders(content, *names)
        content.run("--model", "lead", "--defer", "--defer-to", "other")
    assert content.rows("lead") == [(1,)]


def test_a_view_deferred_to_a_table_that_its_reader_reads_anyway(either):
    either.write("rocky.toml", (either.root / "rocky.toml").read_text() + DEV_TARGET)
    either.model("a", "SELECT @var(n, 1) AS x")
    either.model("v1", "SELECT x FROM a", VIEW)
    either.model("v2", "SELECT x FROM a", VIEW)
    either.model("m", "SELECT a.x AS a, v1.x AS v1, v2.x AS v2 FROM a, v1, v2")
    either.run()
    dev = ("--target", "dev")
    either.run(*dev, "--var", "n=2")
    either.run(*dev, "--select", "v1", "--defer")
    either.run(*dev, "--select", "m")
    assert either.rows("dev_main.m") == [(2, 1, 2)]
    either.run(*dev, "--select", "v2", "--defer")
    either.run(*dev, "--select", "m")
    assert either.rows("dev_main.m") == [(2, 1, 1)]
    assert either.run(*dev, "--select", "m").skipped == {"m"}
