"""Which deferred runs go to `dev`, and what a resumed run or a plan may write."""

import pytest

from tests.adapters.delta.support import delta_rows, on_delta
from tests.harness import Sandbox
from tests.placement.conftest import add_models

REPORT = ("--model", "report", "--defer")
DRAFT = "SELECT -sum(amount) AS total FROM orders"


@pytest.fixture
def drafted(prod):
    """No target is declared, and `report` has an edit that production must not get."""
    prod.configure()
    prod.model("report", DRAFT)
    return prod


@pytest.mark.parametrize("production", [(), ("--defer-to", "PROD"), ("--defer-to-state",)])
def test_a_run_that_would_write_productions_schema_goes_to_dev(drafted, production):
    state = (drafted.state,) if production == ("--defer-to-state",) else ()
    answer = drafted.run(*REPORT, *production, *state)
    assert (drafted.rows("prod.report"), drafted.rows("dev_prod.report")) == ([(30,)], [(-30,)])
    assert answer.json["target"] == "dev" and "writes to the target dev" in answer.stderr
    assert drafted.command("history").json["runs"][0]["target"] == "dev"


def test_so_does_a_selection_of_every_model_or_of_none(drafted):
    state = ("--defer", "--defer-to-state", drafted.state)
    assert drafted.run("--select", "+report", *state).json["target"] == "dev"
    assert (drafted.rows("prod.report"), drafted.rows("dev_prod.report")) == ([(30,)], [(-2,)])
    assert drafted.run("--exclude", "+report", *state).json["target"] == "dev"


def test_a_new_model_stays_out_of_a_schema_that_production_records(drafted):
    drafted.model("fresh", "SELECT 1 AS n", schema="prod")
    drafted.run("--model", "fresh", "--defer", "--defer-to-state", drafted.state)
    assert {"prod.fresh", "dev_prod.fresh"} & drafted.tables() == {"dev_prod.fresh"}


def test_every_view_of_the_run_agrees(drafted):
    assert drafted.run(*REPORT, "--dry-run").json["target"] == "dev"
    plan = drafted.command("plan", *REPORT).json
    assert '"dev_prod"."report"' in plan["statements"][0]["sql"]
    assert drafted.command("apply", plan["plan_id"]).code == 0
    once = ("--idempotency-key", "k")
    drafted.run(*REPORT, *once)
    assert drafted.run(*REPORT, *once, "--target", "dev").json["status"] == "SkippedIdempotent"
    drafted.model("report", "SELECT error('no') AS total FROM orders")
    assert drafted.command("run", *REPORT).code == 1
    drafted.model("report", "SELECT 7 AS total FROM orders LIMIT 1")
    drafted.run("--resume-latest")
    assert (drafted.rows("prod.report"), drafted.rows("dev_prod.report")) == ([(30,)], [(7,)])


def test_a_defer_that_had_no_effect_has_none_when_resumed(drafted):
    drafted.model("report", "SELECT error('no') AS total FROM orders")
    assert drafted.command("run", "--defer").code == 2
    drafted.model("report", DRAFT)
    drafted.run("--resume-latest")
    assert drafted.rows("prod.report") == [(-2,)]


def test_a_developers_schema_stays_theirs_in_productions_store(drafted):
    add_models(drafted, "mine")
    state = ("--defer", "--defer-to-state", drafted.state)
    drafted.model("orders", "SELECT 1 AS amount")
    drafted.run("--model", "orders", *state)
    drafted.model("report", DRAFT)
    answer = drafted.run("--model", "report", *state)
    assert "target" not in answer.json and "warning" not in answer.stderr
    assert (drafted.rows("prod.report"), drafted.rows("mine.report")) == ([(30,)], [(-30,)])


def test_a_state_without_a_production_run_frees_no_schema(drafted, tmp_path):
    state = tmp_path / "drafts.db"
    drafted.command("--state-path", state, "run", "--shadow")
    answer = drafted.run("--select", "+report", "--defer", "--defer-to-state", state)
    assert answer.json["target"] == "dev" and drafted.rows("prod.report") == [(30,)]


def test_a_target_in_productions_schema_is_refused(drafted):
    drafted.configure('[targets.dev]\nschema = "live"')
    assert "in a schema of production's" in drafted.refused(
        "run", *REPORT, "--defer-to", "live", "--target", "dev"
    )


def test_productions_schema_name_in_another_file_is_the_developers(prod, tmp_path):
    laptop = Sandbox(tmp_path / "laptop")
    add_models(laptop, "prod")
    assert "target" not in laptop.run(*REPORT, "--defer-to-state", prod.state).json
    assert laptop.rows("prod.report") == [(30,)]


def test_productions_file_is_known_after_the_project_has_moved(drafted, tmp_path):
    drafted.root = drafted.root.rename(tmp_path / "moved")
    drafted.database = drafted.root / drafted.database.name
    state = drafted.root / "models" / drafted.state.name
    drafted.run("--select", "+report", "--defer", "--defer-to-state", state)
    assert drafted.rows("prod.report") == [(30,)]


def test_a_developers_schema_does_not_make_productions_delta_folder_theirs(prod):
    prod.model("report", "SELECT max(amount) AS total FROM orders", on_delta("lake"), schema="prod")
    prod.run()
    prod.model("report", "SELECT 0 AS total FROM orders", on_delta("lake"), schema="mine")
    assert "may be production's" in prod.refused("run", *REPORT, "--defer-to", "prod")
    assert delta_rows(prod.root / "lake") == [(1,)]


@pytest.mark.parametrize(("variable", "value"), [("FILE", "try/shop.duckdb"), ("SCHEMA", "mine")])
def test_work_of_another_environment_is_not_carried_on(shop, monkeypatch, variable, value):
    config = (shop.root / "rocky.toml").read_text()
    shop.write("rocky.toml", config.replace("shop.duckdb", "${FILE:-shop.duckdb}"))
    (shop.root / "try").mkdir()
    shop.model("a", "SELECT 1 AS n", schema="${SCHEMA:-prod}")
    shop.run()
    shop.model("a", "SELECT error('no') AS n")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv(variable, value)
        assert shop.command("run").code == 1
    shop.model("a", "SELECT 99 AS n")
    assert "was meant to write" in shop.refused("run", "--resume-latest")
    monkeypatch.setenv(variable, value)
    shop.run("--resume-latest")
    assert shop.rows("prod.a") == [(1,)]


def test_a_stamp_without_a_placement_is_productions_unless_the_store_says_otherwise(prod, tmp_path):
    prod.run("--shadow", "--shadow-schema", "trial")
    for table in ("prod.orders", "prod.report", "trial.orders", "trial.report"):
        where = f"schema_name || '.' || table_name = '{table}'"
        [(stamp,)] = prod.sql(f"SELECT comment FROM duckdb_tables() WHERE {where}")
        prod.sql(f"COMMENT ON TABLE {table} IS '{stamp.partition(' strategy=')[0]}'")
    add_models(prod, "marts")
    onto_production = ("run", "--shadow", "--shadow-schema", "prod", "--adopt")
    assert "production's" in prod.refused(*onto_production)
    assert "production's" in prod.refused("--state-path", tmp_path / "new.db", *onto_production)
    prod.run("--shadow", "--shadow-schema", "trial")


def test_a_developers_schema_leaves_productions_masks_and_sources_alone(prod):
    prod.configure(
        '[mask]\npii = "redact"\n[mask.dev]\npii = "none"\n'
        '[classifications]\nmasked_schema = "masked"'
    )
    people = ("SELECT customer FROM raw.orders", '[classification]\ncustomer = "pii"')
    prod.model("people", *people, schema="prod")
    prod.run()
    masked = prod.rows("masked.people")
    add_models(prod, "mine")
    prod.model("people", *people, schema="mine")
    prod.write("seeds/codes.csv", "n\n1\n")
    prod.write("seeds/codes.toml", 'post_hook = ["DELETE FROM raw.orders"]')
    deferred = ("--defer", "--defer-to-state", prod.state, "--env", "dev")
    assert "did not publish" in prod.refused("run", "--model", "people", *deferred)
    assert "target" not in prod.run("--model", "report", "--model", "codes", *deferred).json
    assert prod.rows("masked.people") == masked

    prod.model("people", *people, schema="prod")
    prod.sql("DROP VIEW masked.people")
    prod.run("--model", "people")
    assert prod.rows("masked.people") == masked
