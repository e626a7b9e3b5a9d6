"""No model is built from a table that fails a check of severity `error`."""

import re

import pytest

from tests.harness import THIRD_ORDER, VIEW

POSITIVE = '[[tests]]\ntype = "in_range"\ncolumn = "amount"\nmin = "0"\n'
GATE = '[run]\nskip_unchanged = true\nskip_evidence = "content"\n'
SPOIL, MEND = (f"UPDATE raw.orders SET amount = {n} WHERE id = 1" for n in (-100, 1))


def verdicts(answer):
    models = answer.json["check_results"]
    return [(check["passed"], check["reused"]) for model in models for check in model["checks"]]


@pytest.fixture
def guarded(shop):
    shop.configure(GATE)
    shop.model("orders", "SELECT id, amount FROM raw.orders", POSITIVE)
    shop.model("total", "SELECT sum(amount) AS n FROM orders")
    shop.model("zapart", "SELECT count(*) AS n FROM raw.orders")
    shop.run()
    return shop


def publish_a_bad_row(shop):
    """It gets in while the model has no check, and then the check finds it."""
    shop.sql(SPOIL)
    shop.write("models/orders.toml", "")
    shop.run("--pipeline", "main", "--model", "orders")
    shop.write("models/orders.toml", POSITIVE)
    assert shop.command("run", "--pipeline", "main").code


def test_children_are_held_and_other_models_go_on(guarded):
    guarded.sql(f"{SPOIL}; {THIRD_ORDER}")
    answer = guarded.command("run", "--parallel", "1")
    assert (answer.code, answer.json["tables_failed"], answer.json["check_gate_failed"]) == (
        2,
        1,
        True,
    )
    assert [(c["model"], c["blocked_by"]) for c in answer.json["contained"]] == [
        ("total", ["orders"])
    ]
    assert (guarded.rows("total"), guarded.rows("zapart")) == ([(30,)], [(3,)])
    assert answer.json["contained"][0]["unblock_hint"] == "fix the checks of orders and run again"


def test_a_later_run_of_the_children_alone_reads_the_last_good_table(guarded):
    guarded.sql(SPOIL)
    guarded.command("run")
    guarded.model("total", "SELECT max(amount) + min(amount) + 1 AS n FROM orders")
    guarded.run("--model", "total")
    assert guarded.rows("total") == [(31,)]


@pytest.mark.parametrize("lose_state", [False, True])
@pytest.mark.parametrize(
    "flags", [[], ["--model", "total"], ["--model", "total", "--no-skip-unchanged"]]
)
def test_a_published_table_that_fails_holds_later_runs_too(guarded, flags, lose_state):
    publish_a_bad_row(guarded)
    if lose_state:
        guarded.state.unlink()
    answer = guarded.command("run", *flags)
    assert answer.code != 0 and "check in_range_amount failed" in answer.stderr
    assert guarded.rows("total") == [(30,)]
    guarded.sql(MEND)
    guarded.run()
    assert guarded.rows("total") == [(21,)]


def test_a_reader_behind_a_view_is_held_too(guarded):
    guarded.model("live", "FROM orders", VIEW)
    guarded.model("total", "SELECT sum(amount) AS n FROM live")
    guarded.run()
    publish_a_bad_row(guarded)
    assert guarded.command("run", "--model", "total").code == 1
    assert guarded.rows("total") == [(30,)]


@pytest.mark.parametrize(
    "relaxed", [POSITIVE.replace('"0"', '"-999"'), POSITIVE + 'severity = "warning"']
)
def test_relaxing_the_check_lets_the_children_through(guarded, relaxed):
    publish_a_bad_row(guarded)
    guarded.write("models/orders.toml", relaxed)
    guarded.run("--model", "total")
    assert guarded.rows("total") == [(-80,)]


def test_a_warning_is_reported_and_holds_nothing(guarded):
    guarded.write("models/orders.toml", POSITIVE + 'severity = "warning"')
    guarded.sql(SPOIL)
    assert re.search(
        r"warning: \S+ model orders: check in_range_amount failed", guarded.run().stderr
    )
    assert guarded.rows("total") == [(-80,)]


def test_a_check_that_cannot_be_evaluated_has_failed(guarded):
    guarded.write("models/orders.toml", POSITIVE.replace("amount", "amuont"))
    answer = guarded.command("run")
    assert answer.code == 1 and "could not be evaluated" in answer.stderr


def test_a_skip_reuses_a_pass_but_not_after_the_check_is_edited(guarded):
    assert verdicts(guarded.run()) == [(True, True)]
    guarded.write("models/orders.toml", POSITIVE.replace('"0"', '"15"'))
    answer = guarded.command("run")
    assert answer.decisions["orders"] == "skip"
    assert verdicts(answer) == [(False, False)]


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("id IN (SELECT id FROM raw.allowed)", "DELETE FROM raw.allowed"),
        ("is_fine(id)", "CREATE OR REPLACE MACRO is_fine(x) AS false"),
    ],
)
def test_a_check_that_reads_anything_else_runs_on_a_skip(guarded, expression, change):
    guarded.sql("CREATE TABLE raw.allowed AS FROM raw.orders; CREATE MACRO is_fine(x) AS true")
    guarded.write(
        "models/orders.toml", f'[[tests]]\ntype = "expression"\nexpression = "{expression}"'
    )
    guarded.run()
    guarded.sql(change)
    answer = guarded.command("run")
    assert (answer.decisions["orders"], verdicts(answer)) == ("skip", [(False, False)])


def test_a_check_on_the_clock_is_never_reused(guarded):
    guarded.model(
        "orders", "FROM raw.orders", '[[tests]]\ntype = "not_in_future"\ncolumn = "updated_at"'
    )
    guarded.run()
    assert verdicts(guarded.run()) == [(True, False)]


def relationship(to_table, to_column):
    return (
        '[[tests]]\ntype = "relationships"\ncolumn = "id"\n'
        f'to_table = "{to_table}"\nto_column = "{to_column}"'
    )


def test_checks_between_models_see_this_runs_tables_in_any_direction(shop):
    shop.model("a", "SELECT id FROM raw.orders", relationship("b", "id"))
    shop.model("b", "SELECT id FROM raw.orders", relationship("a", "id"))
    shop.model("parent", "SELECT id FROM raw.orders", relationship("child", "id"))
    shop.model("child", "SELECT id FROM parent WHERE id < 4")
    shop.run()
    shop.sql(THIRD_ORDER)
    assert verdicts(shop.run("--parallel", "1")) == [(True, False)] * 3
    shop.sql("INSERT INTO raw.orders (id) VALUES (4)")
    assert "model parent: check relationships_id failed" in shop.command("run").stderr


def test_in_a_target_a_check_reads_the_targets_table_and_defers_the_rest(shop):
    shop.configure('[targets.dev]\nschema = "dev"')
    shop.model("known", "SELECT id FROM raw.orders")
    shop.model("m", "SELECT id FROM raw.orders", relationship("known", "id"))
    shop.run()
    shop.run("--target", "dev", "--model", "m", "--defer")
    shop.sql(THIRD_ORDER)
    answer = shop.command("run", "--target", "dev", "--model", "m", "--defer")
    assert "1 offending row\n" in answer.stderr
    assert "\n    id\n    3\n" in answer.stderr


UNIQUE = '[[tests]]\ntype = "unique"\ncolumn = "id"\n'


@pytest.mark.parametrize(("sidecar", "table"), [(VIEW, "raw.orders"), ("", "parent")])
def test_an_unselected_parents_pass_is_not_trusted_once_its_rows_can_have_changed(
    shop, sidecar, table
):
    shop.model("parent", "FROM raw.orders", sidecar + UNIQUE)
    shop.model("child", "SELECT id FROM parent")
    shop.run()
    shop.sql(f"INSERT INTO {table} FROM {table}")
    assert shop.command("run", "--model", "child").code == 1
    assert shop.rows("child") == [(1,), (2,)]


def test_an_unselected_parent_is_checked_against_what_this_run_builds(shop):
    shop.model("known", "SELECT id FROM raw.orders")
    shop.model("facts", "SELECT id FROM raw.orders", relationship("known", "id"))
    shop.model("child", "FROM facts")
    shop.run()
    shop.model("known", "SELECT 1 AS id")
    assert (
        "model facts: check" in shop.command("run", "--model", "known", "--model", "child").stderr
    )


def test_a_fact_that_its_dimension_has_left_behind_is_read_by_no_later_run(shop):
    shop.configure(GATE)
    shop.model("known", "SELECT id FROM raw.orders")
    shop.model("facts", "SELECT id FROM raw.orders", relationship("known", "id"))
    shop.model("child", "FROM facts")
    shop.run()
    shop.model("known", "SELECT 1 AS id")
    shop.run("--model", "known")
    shop.model("child", "SELECT -id AS id FROM facts")
    for flags in (["--model", "child"], []):
        answer = shop.command("run", *flags)
        assert answer.code and "model facts: check" in answer.stderr
        assert shop.rows("child") == [(1,), (2,)]


def test_a_run_names_the_failing_view_above_what_it_publishes(shop):
    shop.model("base", "SELECT id, amount FROM raw.orders")
    shop.model("live", "FROM base", VIEW)
    shop.sql(SPOIL)
    shop.run()
    shop.model("live", "FROM base", VIEW + POSITIVE)
    shop.sql(THIRD_ORDER)
    assert "model live: check in_range_amount fails" in shop.run("--model", "base").stderr
    assert shop.rows("live", "id") == [(1,), (2,), (3,)]


def test_a_reader_in_another_pipeline_is_held(guarded):
    guarded.configure('[pipeline.two]\ntype = "transformation"\nmodels = "two"')
    guarded.write("two/copied.sql", "SELECT amount FROM main.orders")
    guarded.run("--dag")
    publish_a_bad_row(guarded)
    assert "check in_range_amount failed" in guarded.command("run", "--pipeline", "two").stderr
    assert guarded.rows("copied") == [(10,), (20,)]
    guarded.sql(MEND)
    guarded.run("--dag")
    assert guarded.rows("copied") == [(1,), (20,)]


def test_a_failing_table_that_production_does_not_vouch_for_is_not_deferred_to(guarded):
    guarded.configure('[targets.dev]\nschema = "dev"')
    guarded.sql(SPOIL)
    guarded.write("models/orders.toml", "")
    guarded.command("--state-path", guarded.root / "elsewhere.db", "run", "--model", "orders")
    guarded.write("models/orders.toml", POSITIVE)
    own_store = ("--state-path", guarded.root / "dev.db")
    deferring = (
        "--target",
        "dev",
        "--model",
        "total",
        "--defer",
        "--defer-to-state",
        guarded.state,
    )
    assert guarded.command(*own_store, "run", *deferring).code == 1
    assert "dev.total" not in guarded.tables()


def test_a_sample_shows_its_rows_with_classified_columns_masked(shop):
    test = '[[tests]]\ntype = "in_range"\ncolumn = "id"\nmax = 1\n[classification]\nemail = "pii"'
    shop.model("users", "SELECT 2 AS id, 'someone@example.org' AS email", test)
    answer = shop.command("run")
    assert "1 offending row" in answer.stderr
    assert "\n    id  email\n    2   ***\n" in answer.stderr
    assert "someone" not in answer.stderr + answer.stdout
