"""What a run does and says when a check keeps a build from being published."""

import re
import shlex

import pytest

from rocky_engine.run.execute.checker import Checker
from tests.adapters.suite.test_publishing import DAYS, POSITIVE, TABLES
from tests.harness import INCREMENTAL, THIRD_ORDER, VIEW

SPOIL = "INSERT INTO raw.orders VALUES (3, 'c', -30, '2026-01-03')"
MANY_BAD = "INSERT INTO raw.orders SELECT i, 'secret', -i, '2026-01-03' FROM range(100, 112) t(i)"
UNCASTABLE = '[[tests]]\ntype = "expression"\nexpression = "customer::INTEGER > 0"\n'


def follow_hint(shop, answer):
    [command] = re.findall(r"`rocky (.*?)` tries again", answer.stderr)
    return shop.command(*shlex.split(command))


def ids_shown(answer):
    return sorted(map(int, re.findall(r"(?m)^    (\d+) ", answer.stderr)))


@pytest.mark.parametrize(
    ("name", "flags"),
    [("whole", ["--target", "dev"]), ("appended", []), ("history", []), ("daily", DAYS)],
)
def test_the_hint_shows_every_offending_row(shop, name, flags):
    shop.configure('[targets.dev]\nschema = "dev"')
    sql, sidecar = TABLES[name]
    shop.model("m", sql, sidecar + POSITIVE)
    shop.run(*flags)
    shop.sql(MANY_BAD)
    tables = shop.tables()
    answer = shop.command("run", *flags)
    assert len(ids_shown(answer)) == 5
    assert ids_shown(follow_hint(shop, answer)) == list(range(100, 112))
    assert shop.tables() == tables
    assert b"secret" not in shop.state.read_bytes()


def test_the_hint_names_a_store_that_is_not_the_default(shop):
    shop.model("m", "FROM raw.orders", POSITIVE)
    shop.sql(MANY_BAD)
    answer = shop.command("--state-path", shop.root / "other store.db", "run")
    assert len(ids_shown(follow_hint(shop, answer))) == 12


def test_the_hint_shows_no_classified_value(shop):
    others = (
        '[[tests]]\ntype = "aggregate"\nop = "max"\ncolumn = "customer"\ncmp = "eq"\nvalue = 1\n'
        '[[tests]]\ntype = "unique_expr"\nkey_expr = "abs(customer)"\n'
        '[[tests]]\ntype = "unique"\ncolumn = "customer"\n'
    )
    sidecar = POSITIVE + others + '[classification]\ncustomer = "pii"'
    shop.model("m", "SELECT id, amount, 7654321 AS customer FROM raw.orders", sidecar)
    shop.sql(MANY_BAD)
    answer = shop.command("run")
    followed = follow_hint(shop, answer)
    assert ids_shown(followed) == list(range(100, 112))
    assert "7654321" not in answer.stderr + answer.stdout + followed.stderr + followed.stdout


def test_a_failure_keeps_the_stamp_and_the_baseline(shop):
    shop.configure("[run]\nskip_unchanged = true")
    shop.model("m", "FROM raw.orders", POSITIVE)
    shop.model("child", "SELECT sum(amount) AS n FROM m")
    shop.run()
    stamps = "SELECT comment FROM duckdb_tables() WHERE table_name = 'm'"
    before = shop.sql(stamps)
    shop.sql(SPOIL)
    assert shop.command("run").built == set()
    assert shop.sql(stamps) == before
    assert shop.run("--model", "child").skipped == {"child"}
    [last, *_] = shop.command("history", "--model", "m").json["executions"]
    assert last["status"] == "failed"


def test_an_error_in_a_warning_does_not_undo_the_build(shop):
    shop.model("m", "FROM raw.orders", UNCASTABLE + 'severity = "warning"' + POSITIVE)
    assert "could not be evaluated" in shop.run().stderr
    assert shop.rows("m", "id") == [(1,), (2,)]


def test_an_error_in_a_blocking_check_is_not_blamed_on_the_next(shop):
    shop.model("m", "FROM raw.orders", UNCASTABLE + POSITIVE)
    shop.model("other", "FROM raw.orders", POSITIVE)
    answer = shop.command("run", "--parallel", "1")
    assert "Could not convert" in answer.stderr and "aborted" not in answer.stderr
    assert shop.tables() == {"raw.orders", "main.other"}


@pytest.mark.parametrize("name", ["appended", "merged", "history", "daily"])
@pytest.mark.parametrize("way_out", ["correct", "filter"])
def test_bad_rows_that_are_already_published_can_be_got_past(shop, name, way_out):
    sql, sidecar = TABLES[name]
    days = ("--partition", "2026-01-04")
    shop.model("m", sql, sidecar)
    shop.sql(SPOIL)
    shop.run(*DAYS)
    shop.sql("DELETE FROM raw.orders; INSERT INTO raw.orders VALUES (4, 'd', 40, '2026-01-04')")
    shop.model("m", sql, sidecar + POSITIVE)
    message = shop.command("run", *days).stderr
    assert "already fails in_range_amount" in message and "--full-refresh" not in message
    assert (
        "correct the offending rows in main.m with SQL, or exempt them with a `filter`" in message
    )

    if way_out == "correct":
        shop.sql("UPDATE m SET amount = 30 WHERE id = 3")
    else:
        shop.model("m", sql, sidecar + POSITIVE + 'filter = "id <> 3"')
    shop.run(*days)
    assert shop.rows("m", "id") == [(1,), (2,), (3,), (4,)]


def test_each_check_is_evaluated_once_for_a_build(shop, monkeypatch):
    warning = '[[tests]]\ntype = "unique"\ncolumn = "id"\nseverity = "warning"'
    shop.model("m", "FROM raw.orders", INCREMENTAL + POSITIVE + warning)
    shop.model("live", "FROM m", VIEW + POSITIVE + warning)
    evaluated, evaluate = [], Checker.evaluate

    def counting(self, session, check, *drafts):
        evaluated.append((check.relations[0], check.name))
        return evaluate(self, session, check, *drafts)

    monkeypatch.setattr(Checker, "evaluate", counting)
    for change in (THIRD_ORDER, "SELECT 1"):
        evaluated.clear()
        shop.run()
        assert len(evaluated) == len(set(evaluated)) == 4
        shop.sql(change)


def test_a_delta_table_gets_no_commit_from_a_build_that_fails(shop):
    sidecar = '[strategy]\ntype = "content_addressed"\nstorage_prefix = "lake/m"\n' + POSITIVE
    shop.model("m", "FROM raw.orders", sidecar)
    shop.run()
    files = set((shop.root / "lake").rglob("*"))
    shop.sql(SPOIL)
    assert " -30" in shop.command("run").stderr
    assert set((shop.root / "lake").rglob("*")) == files
    assert shop.rows("m", "id") == [(1,), (2,)]
    shop.sql("UPDATE raw.orders SET amount = 30 WHERE id = 3")
    shop.run()
    assert shop.rows("m", "id") == [(1,), (2,), (3,)]


def test_a_backfill_that_breaks_off_publishes_no_partition_unchecked(shop):
    sql, sidecar = TABLES["daily"]
    failing = f"SELECT * REPLACE (if(id = 3, error('no thanks'), amount) AS amount) FROM ({sql})"
    shop.model("m", failing, sidecar + POSITIVE)
    shop.run("--partition", "2026-01-01")
    shop.sql(THIRD_ORDER)
    answer = shop.command("run", *DAYS)
    assert "no thanks" in answer.stderr and answer.built == set()
    assert shop.rows("m", "id") == [(1,)]


def test_a_parent_is_not_published_under_a_users_view_that_a_checked_one_reads(shop):
    shop.model("base", "FROM raw.orders")
    shop.run()
    shop.sql("CREATE VIEW raw.mine AS SELECT id, amount FROM main.base")
    shop.model("live", "FROM raw.mine", VIEW + POSITIVE)
    shop.run()
    shop.sql("UPDATE raw.orders SET amount = -amount")
    assert "of the view live" in shop.command("run").stderr
    assert shop.rows("live") == [(1, 10), (2, 20)]


@pytest.mark.parametrize("lower", [VIEW, ""])
@pytest.mark.parametrize("edit", ["id, amount", "id, amount, 1 AS one"])
def test_an_edit_is_not_published_under_a_view_that_it_would_break(shop, lower, edit):
    shop.model("base", "SELECT id, amount FROM raw.orders", lower)
    shop.model("live", "SELECT id, amount FROM base", VIEW + POSITIVE)
    shop.run()
    shop.model("base", "SELECT id, -amount AS amount FROM raw.orders")
    shop.model("live", f"SELECT {edit} FROM base")
    assert "of the view live" in shop.command("run").stderr
    assert shop.rows("live") == [(1, 10), (2, 20)]
    shop.model("base", "SELECT id, 2 * amount AS amount FROM raw.orders")
    shop.run()
    assert shop.rows("live", "amount") == [(20,), (40,)]


def test_a_view_whose_edit_fails_holds_back_no_parent(shop):
    shop.model("base", "FROM raw.orders")
    shop.model("live", "SELECT amount FROM base", VIEW + POSITIVE)
    shop.run()
    shop.sql(THIRD_ORDER)
    shop.model("live", "SELECT -amount AS amount FROM base")
    assert shop.command("run").built == {"base"}
    assert shop.rows("live") == [(10,), (20,), (30,)]


def test_an_ephemeral_model_below_a_checked_view_is_no_table_to_look_for(shop):
    check = '[[tests]]\ntype = "not_null"\ncolumn = "id"\n'
    shop.model("base", "SELECT id FROM raw.orders")
    shop.model("shown", "SELECT id FROM base", f'[strategy]\ntype = "view"\n{check}')
    shop.model("inlined", "SELECT id FROM shown", '[strategy]\ntype = "ephemeral"')
    shop.run()
    shop.sql("UPDATE raw.orders SET id = id + 1")
    shop.run()
    assert shop.rows("shown") == [(2,), (3,)]


RELATED = '[[tests]]\ntype = "relationships"\ncolumn = "id"\nto_table = "{}"\nto_column = "id"\n'
DELTA = '[strategy]\ntype = "content_addressed"\nstorage_prefix = "lake/child"\n'


def test_the_rows_that_were_checked_are_the_ones_published(shop):
    shop.sql("CREATE SEQUENCE builds")
    shop.model("parent", "SELECT id FROM raw.orders", RELATED.format("child"))
    # Only its first build has the parent's rows.
    shop.model("child", "SELECT id * (nextval('builds') < 3)::INTEGER AS id FROM parent")
    shop.run()
    assert shop.rows("parent") == shop.rows("child") == [(1,), (2,)]


@pytest.mark.parametrize("sidecar", ["", DELTA])
def test_a_child_is_not_published_if_it_breaks_its_parents_check(shop, sidecar):
    shop.model("parent", "SELECT id FROM raw.orders", RELATED.format("child"))
    shop.model("child", "FROM parent", sidecar)
    shop.run()
    files = set(shop.root.glob("lake/**/*"))
    shop.model("child", "FROM parent WHERE id > 1")
    assert "relationships_id of parent" in shop.command("run").stderr
    shop.sql(THIRD_ORDER)
    assert shop.command("run").built == set()
    assert shop.rows("parent") == shop.rows("child") == [(1,), (2,)]
    assert set(shop.root.glob("lake/**/*")) == files
    shop.model("child", "FROM parent")
    shop.run()
    assert shop.rows("parent") == shop.rows("child") == [(1,), (2,), (3,)]


def test_a_run_fails_if_it_breaks_a_view_through_sql_that_cannot_be_followed(shop):
    shop.model("base", "FROM raw.orders")
    shop.run()
    shop.sql("CREATE VIEW raw.mine AS FROM query('FROM main.' || 'base')")
    shop.model("live", "FROM raw.mine", VIEW + POSITIVE)
    shop.run()
    shop.sql(SPOIL)
    answer = shop.command("run", "--model", "base")
    assert answer.code and "model live: check in_range_amount failed" in answer.stderr
