"""What turns the gate on, and what overrides it.

An update that keeps a table's size hides from a row count. That makes it a marker: a table shows
the update only if it was really built.
"""

import pytest

from tests.harness import INCREMENTAL, THIRD_ORDER

MARK = "UPDATE raw.orders SET amount = amount + 1"
UNMARKED, MARKED = [(30,)], [(32,)]


@pytest.fixture
def total(shop):
    shop.configure("[run]\nskip_rowcount_fallback = true")
    shop.model("total", "SELECT sum(amount) AS amount FROM raw.orders")
    shop.run("--skip-unchanged")
    shop.sql(MARK)
    return shop


def test_a_plain_run_builds_and_says_nothing_of_skipping(total):
    answer = total.run()
    assert total.rows("total") == MARKED
    assert not {"model_decisions", "savings", "deferred"} & answer.json.keys()


def test_the_flag_turns_the_gate_on_whatever_the_config_says(total):
    total.configure("[run]\nskip_unchanged = false\nskip_rowcount_fallback = true")
    answer = total.run("--skip-unchanged")
    assert (answer.json["tables_skipped"], answer.json["materializations"]) == (1, [])
    assert total.rows("total") == UNMARKED


def test_the_config_turns_the_gate_on_and_a_flag_turns_it_off(total):
    total.configure("[run]\nskip_unchanged = true\nskip_rowcount_fallback = true")
    total.run()
    assert total.rows("total") == UNMARKED
    total.run("--no-skip-unchanged")
    assert total.rows("total") == MARKED


@pytest.mark.parametrize("flags", [["--skip-evidence", "content"], ["--defer"]])
def test_other_flags_do_not_turn_the_gate_on(total, flags):
    total.run(*flags)
    assert total.run(*flags).built == {"total"}
    assert total.rows("total") == MARKED


@pytest.mark.parametrize("flag", ["--force-rebuild", "--full-refresh"])
def test_a_forced_build_runs_and_leaves_a_baseline(total, flag):
    assert total.run("--skip-unchanged", flag).reason("total") == f"forced by {flag}"
    assert total.rows("total") == MARKED
    total.sql(MARK)
    assert total.run("--skip-unchanged").skipped == {"total"}
    assert total.rows("total") == MARKED


def test_a_run_with_the_gate_off_leaves_no_source_baseline(total):
    total.run()
    total.sql(MARK)
    assert "recorded nothing to compare" in total.run("--skip-unchanged").reason("total")
    assert total.rows("total") == [(34,)]


def test_a_shadow_run_never_skips_and_is_no_baseline(total):
    for _ in range(2):
        assert total.run("--skip-unchanged", "--shadow").reason("total") == "forced by a shadow run"
    assert total.rows("total_rocky_shadow") == MARKED
    total.sql(THIRD_ORDER)
    total.run("--skip-unchanged", "--shadow")
    assert total.rows("total") == UNMARKED
    assert total.run("--skip-unchanged").built == {"total"}
    assert total.rows("total") == [(62,)]


def test_a_shadow_run_does_not_cost_production_its_baseline(total):
    total.run("--skip-unchanged", "--shadow", "--shadow-schema", "trial")
    assert total.run("--skip-unchanged").skipped == {"total"}
    assert (total.rows("total"), total.rows("trial.total")) == (UNMARKED, MARKED)


@pytest.mark.parametrize("setting", ["eligible = false", "deterministic = false"])
def test_an_owner_can_make_a_model_always_build(total, setting):
    total.write("models/total.toml", f"[skip]\n{setting}")
    assert setting in total.run("--skip-unchanged").reason("total")
    assert total.rows("total") == MARKED


def test_eligible_true_lifts_no_other_clause(counting):
    counting.model("plain", "SELECT amount FROM raw.orders", "[skip]\neligible = true")
    counting.model("timed", "SELECT amount, now() AS t FROM raw.orders", "[skip]\neligible = true")
    counting.run()
    counting.sql(MARK)
    assert counting.run().decisions == {"plain": "skip", "timed": "build"}
    assert counting.rows("timed", "amount") == [(11,), (21,)]
    counting.sql(THIRD_ORDER)
    counting.run()
    assert counting.rows("plain") == [(11,), (21,), (30,)]


def test_deterministic_true_lifts_the_scan_but_not_the_lineage_proof(counting):
    pure = "[skip]\ndeterministic = true"
    counting.model("drawn", "SELECT random() AS r FROM raw.orders", pure)
    counting.model("nested", "WITH o AS (FROM raw.orders) SELECT amount FROM o", pure)
    counting.run()
    first = counting.rows("drawn")
    counting.sql(MARK)
    assert counting.run().decisions == {"drawn": "skip", "nested": "build"}
    assert counting.rows("drawn") == first
    assert counting.rows("nested") == [(11,), (21,)]


def test_full_refresh_rebuilds_an_incremental_table_that_would_skip(gated):
    gated.model("orders", "SELECT * FROM raw.orders", INCREMENTAL)
    gated.run()
    gated.sql(MARK)
    assert gated.run().skipped == {"orders"}
    gated.run("--full-refresh")
    assert gated.rows("orders", "amount") == [(11,), (21,)]
