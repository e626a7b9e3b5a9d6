"""What the ledger and the recipes alone decide."""

import shutil

import pytest

from tests.features.replay.support import (
    by_name,
    edit_store,
    pretend_built_by,
    verdicts,
    verified,
    why,
)
from tests.harness import EPHEMERAL, INCREMENTAL, THIRD_ORDER, VIEW

EXACT, DIVERGED, REFUSED = "bit_exact", "diverged", "non_replayable"


def test_the_document(chain):
    found = chain.command("replay", "latest", "--execute", "--verify").json
    staged, totals = found.pop("models")
    assert found == {
        "version": "1.74.0",
        "command": "replay --execute --verify",
        "run_id": chain.command("replay", "latest").json["run_id"],
        "status": "success",
        "verified": True,
        "model_count": 2,
        "bit_exact_count": 2,
    }
    assert staged.pop("computed_hash") == staged.pop("recorded_hash") != totals["recorded_hash"]
    assert staged == {
        "model_name": "staged",
        "verdict": EXACT,
        "reasons": [],
        "nondeterministic": False,
        "rows": 2,
    }
    plain = chain.command("replay", "latest", "--execute")
    assert (plain.json["command"], plain.json["verified"]) == ("replay --execute", False)
    assert plain.json["bit_exact_count"] == 0
    assert set(verdicts(by_name(plain)).values()) == {"executed"}
    table = chain.command("-o", "table", "replay", "latest", "--execute", "--verify").stdout
    assert "bit_exact: 2 of 2" in table


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--verify", "--verify requires --execute"),
        ("--warehouse", "--warehouse requires --execute"),
        ("--execute --keep", "--keep requires --warehouse"),
        ("--execute --check", "cannot go with --execute"),
    ],
)
def test_flags_that_need_another(project, flags, message):
    assert message in project.refused("replay", "latest", *flags.split(), code=2)


def test_neither_the_working_tree_nor_productions_models_are_read(chain):
    first = chain.command("replay", "latest").json["run_id"]
    chain.model("staged", "SELECT id, customer, amount * 2 AS amount FROM raw.orders")
    chain.run()
    chain.model("staged", "not SQL at all", "nor TOML")
    (chain.root / "models/totals.sql").unlink()
    chain.sql("DROP TABLE totals; DELETE FROM staged")
    old, new = verified(chain, run=first), verified(chain, "--model", "TOTALS")
    assert verdicts(old) == {"staged": EXACT, "totals": EXACT}
    assert verdicts(new) == {"totals": EXACT}
    assert old["totals"]["computed_hash"] != new["totals"]["computed_hash"]
    assert "did not execute model" in chain.refused("replay", first, "--execute", "--model", "x")


def test_a_run_without_sources_needs_only_its_store(shop, tmp_path):
    shop.model("numbers", "SELECT i FROM range(@var(n)) t(i)")
    shop.run("--var", "n=7")
    store = shutil.move(shop.state, tmp_path / "copy.db")
    shutil.rmtree(shop.root)
    answer = shop.command("--state-path", store, "replay", "latest", "--execute", "--verify")
    assert (by_name(answer)["numbers"]["verdict"], by_name(answer)["numbers"]["rows"]) == (EXACT, 7)


def test_with_the_gate_off_nothing_is_pinned_or_verified(shop):
    shop.configure()
    shop.model("one", "SELECT 1 AS id")
    shop.model("two", "SELECT id + 1 AS id FROM one")
    shop.model("copy", "SELECT id FROM raw.orders")
    shop.model("below", "SELECT id FROM copy")
    shop.run()
    models = by_name(shop.command("replay", "latest", "--execute"))
    expected = {"one": "executed", "two": "executed", "copy": REFUSED, "below": REFUSED}
    assert verdicts(models) == expected
    assert why(models["copy"]) == "raw.orders: its content was not recorded"
    assert "no hash of its output was recorded" in why(verified(shop)["two"])


def test_an_upstream_outside_the_run_is_not_read_though_it_is_unchanged(chain):
    chain.model("constant", "SELECT 1 AS id", 'depends_on = ["staged"]')
    chain.run("--model", "totals", "--model", "constant", "--force-rebuild")
    models = verified(chain)
    assert verdicts(models) == {"totals": REFUSED, "constant": EXACT}
    assert "main.staged: this run did not produce it" in why(models["totals"])


def test_a_target_is_replayed_but_not_what_it_deferred(chain):
    chain.write("rocky.toml", (chain.root / "rocky.toml").read_text() + DEV)
    chain.run("--target", "dev")
    assert verdicts(verified(chain)) == {"staged": EXACT, "totals": EXACT}
    chain.run("--target", "dev", "--model", "totals", "--defer", "--force-rebuild")
    assert "did not produce it" in why(verified(chain)["totals"])


DEV = '[targets.dev]\nschema = "dev_{schema}"\npath = "dev.duckdb"\n'


def test_a_skipped_upstream_is_rebuilt_from_the_recipe_that_it_vouched_for(chain):
    chain.model("totals", "SELECT count(*) AS n, max(amount) AS most FROM staged")
    assert chain.run().skipped == {"staged"}
    chain.sql("DROP TABLE staged")
    assert verdicts(verified(chain)) == {"totals": EXACT}
    edit_store(chain, "DELETE FROM executions WHERE model_key = 'staged' AND status = 'success'")
    assert "no longer holds the build" in why(verified(chain)["totals"])


def test_a_lost_recipe_or_a_failed_build(chain):
    edit_store(chain, "DELETE FROM recipes WHERE recipe ->> 'model' = 'staged'")
    models = verified(chain)
    assert why(models["staged"]) == "the store does not hold its recipe"
    assert why(models["totals"]).startswith("staged: this upstream cannot be replayed")
    chain.model("broken", "SELECT error('no') AS id")
    chain.command("run", "--model", "broken")
    assert "the build failed" in why(verified(chain)["broken"])


def test_a_table_with_earlier_rows_is_replayed_only_when_it_started_afresh(shop):
    rows = "SELECT id, customer, updated_at FROM raw.orders"
    shop.model("log", f"{rows} WHERE @incremental_filter", INCREMENTAL)
    shop.model("merged", rows, '[strategy]\ntype = "merge"\nunique_key = "id"')
    shop.model("parts", rows, '[strategy]\ntype = "delete_insert"\npartition_by = "customer"')
    snapshot = '[strategy]\ntype = "snapshot"\nunique_key = "id"\nupdated_at = "updated_at"'
    shop.model("history", rows, snapshot)
    shop.model("below", "SELECT id FROM log")
    shop.run()
    assert set(verdicts(verified(shop)).values()) == {EXACT}
    shop.sql(THIRD_ORDER)
    shop.run()
    models = verified(shop)
    assert (len(models), set(verdicts(models).values())) == (5, {REFUSED})
    assert why(models["merged"]) == "the merge strategy builds on the table's earlier rows"
    shop.run("--full-refresh")
    assert [name for name, v in verdicts(verified(shop)).items() if v != EXACT] == ["history"]


def test_partitions_are_replayed_as_they_were_asked_for(shop):
    shop.model("staged", "SELECT id, updated_at FROM raw.orders")
    shop.model(
        "daily",
        "SELECT * FROM staged WHERE updated_at >= @start_date AND updated_at < @end_date",
        '[strategy]\ntype = "time_interval"\ntime_column = "updated_at"\ngranularity = "day"',
    )
    shop.run("--partition", "2026-01-02")
    daily = verified(shop)["daily"]
    assert (daily["verdict"], daily["rows"]) == (EXACT, 1)
    shop.run("--partition", "2026-01-01")
    assert "earlier rows" in why(verified(shop)["daily"])


def test_views_and_ephemeral_models_are_seen_through(shop):
    shop.model("seen", "SELECT id, customer, amount FROM raw.orders", VIEW)
    shop.model("names", "SELECT id, customer FROM seen")
    shop.model("again", "SELECT id, customer FROM names", VIEW)
    shop.model("inlined", "SELECT id, upper(customer) AS who FROM again", EPHEMERAL)
    shop.model("last", "SELECT who FROM inlined")
    shop.run()
    shop.sql("DELETE FROM names")
    models = verified(shop)
    assert verdicts(models) == {"seen": REFUSED, "names": EXACT, "again": REFUSED, "last": EXACT}
    assert "a view stores no rows" in why(models["seen"])
    shop.sql("UPDATE raw.orders SET amount = 0")
    models = by_name(shop.command("replay", "latest", "--execute"))
    assert [name for name, verdict in verdicts(models).items() if verdict == REFUSED] == ["seen"]
    shop.sql("UPDATE raw.orders SET customer = 'z'")
    assert set(verdicts(verified(shop, drifted=["names", "last"])).values()) == {REFUSED}


def test_impure_sql_is_flagged_and_diverges(shop):
    shop.sql("CREATE MACRO noise() AS random(); CREATE SEQUENCE tickets")
    shop.model("dice", "SELECT noise() AS roll")
    shop.model("doubled", "SELECT roll * 2 AS roll FROM dice")
    shop.model("counted", "SELECT count(*) AS n FROM dice")
    shop.model("ticket", "SELECT nextval('tickets') AS n")
    shop.run()
    models = verified(shop)
    expected = {"dice": DIVERGED, "doubled": DIVERGED, "counted": EXACT, "ticket": REFUSED}
    assert verdicts(models) == expected
    assert "(in macro noise())" in models["dice"]["nondeterministic_constructs"][0]
    assert "expected of a non-deterministic recipe" in why(models["dice"])
    assert "the replay of dice" in why(models["doubled"])
    shop.command("replay", "latest", "--execute", "--warehouse")
    assert shop.sql("SELECT nextval('tickets')") == [(2,)]


def test_a_float_sum_that_differs_in_its_last_bit_is_not_exact(shop):
    shop.sql("CREATE TABLE raw.parts AS SELECT unnest([0.1, 0.2, 0.3]::DOUBLE[]) AS x")
    shop.model("total", "SELECT sum(x) AS total FROM raw.parts")
    shop.run()
    shop.sql("CREATE OR REPLACE TABLE raw.parts AS FROM raw.parts ORDER BY x DESC")
    total = verified(shop)["total"]
    assert (total["verdict"], "last bits" in why(total)) == (DIVERGED, True)


def test_the_runs_time_zone_is_restored(shop):
    shop.model("hours", "SELECT hour(TIMESTAMPTZ '2026-01-01 00:00:00+00') AS h")
    assert shop.process("run", env={"TZ": "Asia/Kathmandu"}).code == 0
    assert shop.rows("hours") == [(5,)]
    assert verdicts(verified(shop)) == {"hours": EXACT}


def test_under_another_duckdb_only_a_match_or_a_row_count_is_conclusive(chain):
    pretend_built_by(chain, "v0.1.0")
    edit_store(chain, "UPDATE executions SET data_version = 'other' WHERE model_key = 'totals'")
    models = verified(chain, drifted=["totals"])
    assert (models["staged"]["verdict"], "DuckDB v0.1.0" in why(models["totals"])) == (EXACT, True)
    edit_store(chain, "UPDATE executions SET row_count = 9 WHERE model_key = 'totals'")
    assert verified(chain)["totals"]["verdict"] == DIVERGED
