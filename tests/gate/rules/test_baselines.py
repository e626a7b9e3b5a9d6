"""Under either policy, a skip needs the table and its inputs to be what the store says."""

import shutil

import pytest

from tests.harness import THIRD_ORDER, VIEW

IDS = [(1,), (2,)]


@pytest.fixture
def chain(either):
    either.model("parent", "SELECT * FROM raw.orders")
    either.model("child", "SELECT id FROM parent")
    either.run()
    return either


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("DROP TABLE child", "does not exist"),
        ("CREATE OR REPLACE TABLE child AS SELECT id + 5 AS id FROM child", "stamp"),
        ("DROP TABLE child; CREATE VIEW child AS SELECT 7 AS id", "stamp"),
        ("DELETE FROM child WHERE id = 1", "has 1 rows, and the build left 2"),
        ("ALTER TABLE child ADD extra INTEGER", "column extra was added"),
        ("ALTER TABLE child ALTER id TYPE VARCHAR", "changed from INTEGER to VARCHAR"),
    ],
)
def test_a_table_that_is_not_as_it_was_left_is_rebuilt(chain, damage, reason):
    chain.sql(damage)
    assert reason in chain.run().reason("child")
    assert chain.rows("child") == IDS


def test_an_older_copy_of_the_database_is_rebuilt(chain, tmp_path):
    shutil.copy(chain.database, tmp_path / "backup")
    chain.model("child", "SELECT -id AS id FROM parent")
    chain.run()
    shutil.copy(tmp_path / "backup", chain.database)
    assert chain.run().built == {"child"}
    assert chain.rows("child") == [(-2,), (-1,)]


def test_lost_state_rebuilds_and_says_that_the_stamps_are_unknown(chain):
    chain.state.unlink()
    answer = chain.run()
    assert answer.built == {"parent", "child"}
    assert "does not know the build stamps on main.parent, main.child" in answer.stderr
    assert chain.rows("child") == IDS


def test_a_model_whose_last_attempt_failed_builds(chain):
    chain.model("child", "SELECT error('no') AS id FROM parent")
    assert chain.command("run").code == 1
    assert chain.rows("child") == IDS
    chain.model("child", "SELECT id FROM parent")
    assert chain.run().reason("child") == "the last attempt failed"
    assert chain.run().built == set()


def test_a_parent_outside_the_selection_is_judged_from_the_warehouse(chain):
    assert chain.run("--model", "child").skipped == {"child"}
    chain.sql(THIRD_ORDER)
    chain.run("--model", "parent")
    assert chain.run().decisions == {"parent": "skip", "child": "build"}
    assert chain.rows("child") == [*IDS, (3,)]


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM parent WHERE id = 1", "CREATE OR REPLACE TABLE parent AS SELECT 2 AS id"],
)
def test_an_unselected_parent_that_was_tampered_with_rebuilds_its_child(chain, damage):
    chain.sql(damage)
    chain.run("--model", "child")
    assert chain.rows("child") == [(2,)]


def test_a_parent_built_with_the_gate_off_still_counts_as_rebuilt(chain):
    chain.sql("UPDATE raw.orders SET id = id + 10")
    chain.run("--model", "parent", "--no-skip-unchanged")
    chain.run("--model", "child")
    assert chain.rows("child") == [(11,), (12,)]


def test_a_parent_named_only_in_depends_on_is_an_input(chain):
    chain.model("after", "SELECT 1 AS one", 'depends_on = ["parent"]')
    chain.run()
    chain.sql(THIRD_ORDER)
    assert "upstream parent" in chain.run().reason("after")


def test_a_star_follows_a_new_column(chain):
    chain.sql("ALTER TABLE raw.orders ADD note VARCHAR DEFAULT 'new'")
    assert chain.run().reason("parent") == "source raw.orders: column note was added"
    assert chain.rows("parent", "note") == [("new",), ("new",)]


def test_a_new_collation_is_a_change(either):
    either.model("m", "SELECT id FROM raw.orders WHERE customer = 'A'")
    either.run()
    either.sql("ALTER TABLE raw.orders ALTER customer TYPE VARCHAR COLLATE NOCASE")
    assert "collation of column customer" in either.run().reason("m")
    assert either.rows("m") == [(1,)]


def test_another_time_zone_is_a_change(either):
    either.model("m", "SELECT hour(TIMESTAMPTZ '2026-01-01 00:00:00+00') AS h")
    either.process("run", env={"TZ": "UTC"})
    assert "time zone changed" in either.process("run", env={"TZ": "Asia/Tokyo"}).reason("m")
    assert either.rows("m") == [(9,)]


@pytest.mark.parametrize(
    ("definition", "sql"),
    [
        ("VIEW v AS SELECT id * {} AS x FROM raw.orders WHERE id = 1", "SELECT x FROM v"),
        ("MACRO f(a) AS a * {}", "SELECT f(id) AS x FROM raw.orders WHERE id = 1"),
        ("TYPE e AS ENUM ('{}')", "SELECT enum_first(NULL::e)::INTEGER AS x"),
    ],
)
def test_a_redefined_object_of_the_users_rebuilds_its_reader(either, definition, sql):
    either.sql(f"CREATE {definition.format(2)}")
    either.model("m", sql)
    either.run()
    assert either.run().skipped == {"m"}
    either.sql(f"CREATE OR REPLACE {definition.format(3)}")
    assert "its definition changed" in either.run().reason("m")
    assert either.rows("m") == [(3,)]


def test_a_macros_default_cannot_be_seen_so_its_caller_builds(either):
    either.sql("CREATE MACRO f(a, b := 2) AS a * b")
    either.model("m", "SELECT f(1) AS x")
    either.run()
    either.sql("CREATE OR REPLACE MACRO f(a, b := 3) AS a * b")
    assert "default" in either.run().reason("m")
    assert either.rows("m") == [(3,)]


def test_a_macro_is_followed_among_many_tables(either):
    views = "".join(f"CREATE VIEW v{n} AS SELECT 1;" for n in range(600))
    either.sql(f"BEGIN; {views} CREATE MACRO f(a) AS a * 2; COMMIT")
    either.model("m", "SELECT f(1) AS x")
    either.run()
    assert either.run().skipped == {"m"}
    either.sql("CREATE OR REPLACE MACRO f(a) AS a * 3")
    either.run()
    assert either.rows("m") == [(3,)]


def test_a_view_reads_its_own_schema_first(either):
    either.sql("CREATE TABLE orders AS SELECT 9 AS id; CREATE VIEW raw.v AS SELECT id FROM orders")
    either.model("m", "SELECT id FROM raw.v")
    either.run()
    either.sql(THIRD_ORDER)
    either.run()
    assert either.rows("m") == [*IDS, (3,)]


def test_an_edited_view_model_rebuilds_its_reader_in_a_later_run(either):
    either.model("v", "SELECT id FROM raw.orders", VIEW)
    either.model("m", "SELECT id FROM v")
    either.run()
    assert either.run("--model", "m").skipped == {"m"}
    either.model("v", "SELECT -id AS id FROM raw.orders")
    either.run("--model", "v")
    assert either.run("--model", "m").reason("m") == "view v: its definition changed"
    assert either.rows("m") == [(-2,), (-1,)]


def test_a_model_reached_through_a_users_view_is_built_first(chain):
    chain.sql("CREATE VIEW hidden AS SELECT id FROM child")
    chain.model("a_reader", "SELECT id FROM hidden")
    chain.sql(THIRD_ORDER)
    chain.run()
    assert chain.rows("a_reader") == [*IDS, (3,)]


def test_a_system_view_is_no_missing_source_and_never_skips(either):
    either.model(
        "m", "SELECT count(*) AS n FROM information_schema.tables WHERE table_schema = 'raw'"
    )
    either.run()
    either.sql("CREATE TABLE raw.more (id INTEGER)")
    assert "an input is unknown" in either.run().reason("m")
    assert either.rows("m") == [(2,)]
