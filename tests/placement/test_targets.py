"""Development targets and attached files."""

import duckdb
import pytest

from tests.harness import INCREMENTAL, THIRD_ORDER, VIEW

GATE = ("--skip-unchanged", "--skip-evidence", "content")


def rows_in(path, query):
    with duckdb.connect(path) as connection:
        return connection.execute(query).fetchall()


def test_a_target_takes_every_write_and_every_read_of_a_model(prod):
    prod.model("report", "SELECT sum(amount) AS total FROM prod.orders")
    prod.run("--target", "dev")
    assert (prod.rows("dev_prod.report"), prod.rows("prod.report")) == ([(2,)], [(30,)])
    assert prod.command("history").json["runs"][0]["target"] == "dev"


def test_a_target_and_production_each_have_their_own_baselines(prod):
    prod.run(*GATE)
    assert prod.run(*GATE, "--target", "dev").skipped == set()
    prod.sql(THIRD_ORDER)
    prod.run(*GATE, "--target", "dev")
    assert prod.run(*GATE, "--target", "dev").built == set()
    assert prod.run(*GATE).built == {"orders", "report"}
    assert prod.rows("prod.report") == prod.rows("dev_prod.report") == [(32,)]


def test_an_incremental_model_takes_its_bound_from_the_targets_table(prod):
    prod.model("facts", "SELECT id, updated_at FROM raw.orders", INCREMENTAL)
    prod.run()
    prod.sql(THIRD_ORDER)
    prod.run("--target", "dev")
    assert prod.rows("dev_main.facts", "id") == [(1,), (2,), (3,)]
    assert prod.rows("facts", "id") == [(1,), (2,)]


@pytest.mark.parametrize("path", ["dev.duckdb", "dev/shop.duckdb"])
def test_a_target_with_its_own_file_reads_sources_from_productions(prod, path):
    prod.configure(f'[targets.dev]\npath = "{path}"')
    prod.model("live", "SELECT amount FROM raw.orders", VIEW)
    prod.model("from_view", "SELECT sum(amount) AS total FROM live")
    before = prod.database.read_bytes()
    prod.run("--target", "dev", *GATE)
    assert prod.run("--target", "dev", *GATE).built == set()
    assert rows_in(prod.root / path, "FROM prod.report UNION ALL FROM from_view") == [(2,), (2,)]
    prod.run("--target", "dev", "--model", "report", "--defer")
    assert rows_in(prod.root / path, "FROM prod.report") == [(30,)]
    assert prod.database.read_bytes() == before


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{schema}", "the configured target of model"),
        ("raw", "shop.raw.orders, which is a source of model orders"),
        ("flat", "also where it writes model"),
    ],
)
def test_a_redirected_name_that_is_taken_is_refused(prod, template, message):
    prod.configure(f'[targets.dev]\nschema = "{template}"')
    prod.model("second_report", "FROM report", '[target]\nschema = "b"\ntable = "report"')
    assert message in prod.refused("run", "--target", "dev")


def test_a_source_behind_a_users_view_is_not_overwritten(prod):
    prod.configure('[targets.dev]\nschema = "landing"')
    prod.sql("CREATE SCHEMA landing; CREATE TABLE landing.report AS SELECT 5 AS n")
    prod.sql("CREATE VIEW raw.v AS FROM landing.report")
    prod.model("other", "SELECT n FROM raw.v")
    assert "production's or a source" in prod.refused("run", "--target", "dev", "--adopt")


def test_an_unknown_target_is_refused(prod):
    assert "did you mean 'dev'?" in prod.refused("run", "--target", "devv")


def test_an_attached_file_is_a_source_that_the_gate_watches_and_no_model_can_write(shop):
    crm = shop.root / "crm_export.duckdb"
    rows_in(crm, "CREATE TABLE people AS SELECT 'a' AS name")
    shop.configure('[adapter.attach]\ncrm = "crm_export.duckdb"')
    shop.model("people", "SELECT name FROM crm.people")
    shop.run(*GATE)
    assert shop.run(*GATE).skipped == {"people"}
    rows_in(crm, "UPDATE people SET name = 'b'")
    shop.run(*GATE)
    assert shop.rows("people") == [("b",)]
    shop.model("intruder", "SELECT 1 AS one", '[target]\ncatalog = "crm"')
    assert "only 'shop' can be written" in shop.refused("run")


def test_another_pipelines_table_is_not_overwritten(prod):
    prod.configure(
        '[targets.dev]\nschema = "sandbox"\n[pipeline.two]\ntype = "transformation"\nmodels = "two"'
    )
    prod.write("two/other.sql", "SELECT 1 AS n")
    prod.write("two/other.toml", '[target]\nschema = "sandbox"\ntable = "report"')
    message = prod.refused("run", "--pipeline", "main", "--target", "dev")
    assert "the configured target of model other" in message


def test_a_table_among_the_sources_is_not_overwritten_even_if_nothing_reads_it(prod):
    prod.configure('[targets.dev]\nschema = "raw"')
    prod.write("models/orders.toml", '[target]\nschema = "prod"\ntable = "clean_orders"')
    prod.sql("CREATE TABLE raw.report AS SELECT 1 AS n")
    assert "production's or a source" in prod.refused("run", "--target", "dev", "--adopt")


def test_a_target_cannot_have_another_adapters_file(prod):
    other = '[adapter.other]\ntype = "duckdb"\npath = "crm.duckdb"\n[adapter.default]'
    prod.configure('[targets.dev]\npath = "crm.duckdb"')
    prod.write("rocky.toml", (prod.root / "rocky.toml").read_text().replace("[adapter]", other))
    assert "the file of another adapter" in prod.refused("run", "--target", "dev")


def test_an_empty_target_is_not_production(prod):
    assert "--target is empty" in prod.refused("run", "--target", "", code=2)


def test_productions_file_under_another_name_is_still_productions(prod):
    (prod.root / "alias.duckdb").hardlink_to(prod.root / "shop.duckdb")
    prod.configure('[targets.dev]\npath = "alias.duckdb"')
    assert "is the configured target" in prod.refused("run", "--target", "dev")
