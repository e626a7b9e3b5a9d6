import re

import pytest

from tests.run.writes.support import (
    DAILY,
    DAYS,
    FOURTH,
    INCREMENTAL,
    KEEPING,
    KEY,
    MERGE,
    PURGE,
    SNAPSHOT,
    TIMESTAMP,
    VIEW,
    WINDOW,
    column,
    strategy,
)

EPHEMERAL = strategy("ephemeral")
STAGING = """
    WITH source AS (SELECT * FROM raw.t),
    renamed AS (SELECT id, {amount} AS amount, {more} ts FROM source {where})
    SELECT * FROM renamed
"""


def rows(source="raw.t", amount="amount"):
    return f"SELECT id, {amount} AS amount, ts FROM {source}"


def staging(amount="amount", more="", where=""):
    return STAGING.format(amount=amount, more=more, where=where)


@pytest.fixture(params=["", "[run]\nskip_unchanged = true"], ids=["ungated", "gated"])
def project(project, request):
    project.configure(request.param)
    return project


@pytest.mark.parametrize("kind", KEEPING)
def test_an_edit_and_its_undoing_reach_every_row(project, kind):
    sidecar, end, flags = KEEPING[kind]
    project.model("a", rows() + end, sidecar)
    project.run(*flags)
    project.model("a", rows(amount="-amount") + end)
    assert "all its rows are rebuilt" in project.run("--dry-run").reason("a")
    assert column(project, "a") == [10, 20, 30]
    project.run()
    assert column(project, "a") == [-30, -20, -10]
    project.state.unlink()
    project.model("a", rows() + end)
    project.run()
    assert column(project, "a") == [10, 20, 30]


@pytest.mark.parametrize("kind", KEEPING)
def test_an_edit_above_purged_rows_is_refused_before_the_parent_is_written(project, kind):
    sidecar, end, flags = KEEPING[kind]
    project.model("base", staging())
    project.model("a", rows("base") + end, sidecar)
    project.run(*flags)
    project.sql(PURGE)
    project.model("base", staging("amount + 1"))
    for flags in ((), ("--dry-run",)):
        message = project.refused("run", *flags)
        assert "the logic of base changed" in message and "lose 1 of the 3 rows" in message
        assert "--full-refresh" in message and "keep_rows" in message

    project.run("--select", "+a", "--exclude", "a")
    project.run("--model", "a", "--full-refresh")
    assert column(project, "a") == [21, 31]


@pytest.mark.parametrize("parent", ["", VIEW, EPHEMERAL, INCREMENTAL])
def test_an_edit_two_models_above_reaches_the_rows(project, parent):
    project.model("first", staging())
    project.model("second", rows("first"), parent)
    project.model("a", rows("second"), MERGE)
    project.run()
    project.model("first", staging(where="WHERE id <> 2"))
    project.run()
    assert column(project, "a") == [10, 30]


@pytest.mark.parametrize("parent", ["", VIEW, INCREMENTAL])
def test_an_edit_arrives_one_model_at_a_time(project, parent):
    project.model("first", staging())
    project.model("second", rows("first"), parent)
    project.model("a", rows("second"), INCREMENTAL)
    project.run()
    project.model("first", staging("amount + 1"))
    for name in ("a", "second", "first", "a", "second", "a"):
        project.run("--model", name)
    assert column(project, "a") == [11, 21, 31]


@pytest.mark.parametrize("parent", ["", VIEW])
def test_an_edit_that_is_not_built_changes_nothing(project, parent):
    project.model("base", staging(), parent)
    project.model("a", rows("base"), INCREMENTAL)
    project.run()
    project.sql(f"{PURGE}; {FOURTH}")
    project.run()
    project.model("base", staging("amount + 1"))
    project.run("--model", "a")
    project.run("--model", "a")
    assert column(project, "a") == [10, 20, 30, 40]
    assert "lose 1 of" in project.refused("run")


def test_a_parent_that_was_edited_again_before_its_reader_ran(project):
    project.model("base", staging())
    project.model("a", rows("base"), INCREMENTAL)
    project.run()
    project.model("base", staging("amount + 1"))
    project.run("--model", "base")
    project.model("base", staging("amount + 2"))
    project.run("--model", "a")
    assert column(project, "a") == [11, 21, 31]
    project.run()
    assert column(project, "a") == [12, 22, 32]


@pytest.mark.parametrize(
    ("base", "base_sidecar", "sidecar"),
    [
        (staging(more="upper(note) AS loud, now() AS seen,"), "", INCREMENTAL),
        ("-- tidied\n" + staging().lower(), "", INCREMENTAL),
        (staging(), VIEW, INCREMENTAL),
        (staging(), EPHEMERAL, INCREMENTAL),
        (staging(), "", INCREMENTAL + 'lookback = "1 hour"'),
        (staging(), "", strategy("microbatch", TIMESTAMP)),
        (staging(), "", INCREMENTAL + '[[tests]]\ntype = "not_null"\ncolumn = "id"'),
    ],
)
def test_what_cannot_reach_the_rows_is_no_change(project, base, base_sidecar, sidecar):
    project.model("base", staging())
    project.model("a", "WITH b AS (SELECT * FROM base) " + rows("b"), INCREMENTAL)
    project.run()
    project.sql(f"{PURGE}; {FOURTH}")
    project.state.unlink()
    project.model("base", base, base_sidecar)
    project.write("models/a.toml", sidecar)
    project.run()
    assert column(project, "a") == [10, 20, 30, 40]


def test_an_edit_to_a_users_view_reaches_the_rows(project):
    project.sql("CREATE VIEW raw.v (id, amount, ts) AS SELECT id, amount + 0, ts FROM t")
    project.model("a", rows("raw.v"), INCREMENTAL)
    project.run()
    project.sql("CREATE OR REPLACE VIEW raw.v AS SELECT id, amount + 1 AS amount, ts FROM raw.t")
    project.run()
    assert column(project, "a") == [11, 21, 31]
    project.sql(f"{PURGE}; CREATE OR REPLACE VIEW raw.v AS FROM raw.t")
    assert "the logic of raw.v changed" in project.refused("run")


@pytest.mark.parametrize("call", ["gross(amount)", "raw.gross(amount)"])
def test_an_edit_to_a_macro_reaches_the_rows(project, call):
    name = call.partition("(")[0]
    project.sql(f"CREATE MACRO tax(n) AS n * 0; CREATE MACRO {name}(n) AS n + tax(n)")
    project.model("base", staging(call))
    project.model("a", rows("base"), INCREMENTAL)
    project.run()
    project.sql("CREATE OR REPLACE MACRO tax(n) AS n")
    project.run()
    assert column(project, "a") == [20, 40, 60]
    project.sql(f"{PURGE}; CREATE OR REPLACE MACRO tax(n) AS 2 * n")
    assert "the macro tax" in project.refused("run")


def test_an_edit_in_another_pipeline_reaches_the_rows(project):
    project.configure('[pipeline.staging]\ntype = "transformation"\nmodels = "staging/**"')
    project.write("staging/base.sql", staging())
    project.model("a", rows("main.base"), INCREMENTAL)
    project.run("--dag")
    project.write("staging/base.sql", staging("amount + 1"))
    project.run("--dag")
    assert column(project, "a") == [11, 21, 31]


def test_keep_rows_leaves_old_rows_and_their_readers(project):
    project.model("a", rows(), INCREMENTAL)
    project.model("b", rows("a"), INCREMENTAL)
    project.run()
    project.sql(f"{PURGE}; {FOURTH}; DELETE FROM a WHERE id = 1")
    project.model("a", rows(amount="amount + 1"), INCREMENTAL + 'on_logic_change = "keep_rows"')
    project.run()
    project.write("models/a.toml", INCREMENTAL)
    project.run()
    assert (column(project, "a"), column(project, "b")) == ([20, 30, 41], [10, 20, 30, 41])


def test_a_snapshot_is_exempt_and_shields_its_readers(project):
    project.model("s", rows(), SNAPSHOT)
    project.model("a", "SELECT snapshot_id AS id, amount FROM s", MERGE)
    project.run()
    project.model("s", rows(amount="amount + 1") + " WHERE id = 1")
    project.run()
    assert column(project, "s") == column(project, "a") == [10, 11, 20, 30]


def test_impure_columns_and_float_sums_are_not_at_stake(project):
    project.model("base", "SELECT *, now() AS seen FROM raw.t")
    select = "SELECT id, {} AS amount, ts, seen, random() AS luck, amount / 3 AS third FROM base"
    project.model("a", select.format("amount"), INCREMENTAL)
    project.run()
    project.sql("UPDATE a SET third = third * (1 + 1e-15)")
    project.model("a", select.format("amount + 1"))
    project.run()
    assert column(project, "a") == [11, 21, 31]
    project.sql("UPDATE raw.t SET amount = 0 WHERE id = 1")
    project.model("a", select.format("amount"))
    assert "lose 1 of" in project.refused("run")


@pytest.mark.parametrize("sidecar", [MERGE, strategy("incremental", TIMESTAMP, KEY)])
def test_a_row_that_the_next_build_would_replace_is_not_at_stake(project, sidecar):
    project.model("a", rows(), sidecar)
    project.run()
    project.sql("UPDATE raw.t SET amount = 50, ts = '2026-02-01' WHERE id = 1")
    project.model("a", rows(amount="amount + 1"))
    project.run()
    assert column(project, "a") == [21, 31, 51]


CORRECTED = {
    "keyed": (rows("base"), strategy("incremental", TIMESTAMP, KEY)),
    "totals": ("SELECT ts, sum(amount) AS amount FROM base GROUP BY ts", INCREMENTAL),
    "days": (rows("base") + WINDOW, DAILY),
}
LATE = "INSERT INTO raw.t VALUES (4, 5, 'n4', '2026-01-03')"


@pytest.mark.parametrize("base", ["", VIEW], ids=["table", "view"])
def test_a_correction_or_a_late_row_on_the_day_of_an_edit_puts_nothing_at_stake(project, base):
    project.model("base", staging(), base)
    for name, model in CORRECTED.items():
        project.model(name, *model)
    project.run(*DAYS)
    project.sql(f"UPDATE raw.t SET amount = 11 WHERE id = 1; {LATE}")
    project.model("base", staging("amount * 2"))
    project.run()
    assert column(project, "keyed") == column(project, "days") == [10, 22, 40, 60]
    assert column(project, "totals") == [22, 50, 60]


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM raw.t WHERE id = 3",
        "DELETE FROM raw.t WHERE id = 3; INSERT INTO raw.t FROM raw.late",
        "UPDATE a SET amount = 1 WHERE amount = 10; UPDATE raw.t SET amount = 1 WHERE id = 3",
    ],
    ids=["purged", "hidden by late rows", "edited by hand"],
)
def test_a_total_that_no_correction_explains_is_at_stake(project, change):
    project.sql("""
        UPDATE raw.t SET ts = '2026-01-03 01:00' WHERE id = 3;
        INSERT INTO raw.t VALUES (4, 40, '', '2026-01-09');
        CREATE TABLE raw.late AS SELECT i, 1, '', '2026-01-03 02:00' FROM range(5, 7) AS r(i)
    """)
    project.model("base", staging())
    totals = "SELECT ts::DATE AS ts, sum(amount) AS amount FROM base GROUP BY 1"
    project.model("a", totals, INCREMENTAL)
    project.run()
    project.sql(change)
    project.model("base", staging("amount * 2"))
    assert "lose 1 of" in project.refused("run")


def test_a_corrected_dimension_puts_nothing_at_stake_and_a_shortened_one_does(project):
    project.sql("CREATE TABLE raw.d AS SELECT id AS d_id, note AS label FROM raw.t")
    joined = "SELECT id, amount, ts, label FROM base LEFT JOIN raw.d ON id = d_id"
    project.model("base", staging())
    project.model("a", joined, strategy("incremental", TIMESTAMP, KEY))
    project.run()
    project.sql("UPDATE raw.d SET label = 'x' WHERE d_id = 2")
    project.model("base", staging("amount * 2"))
    project.run()
    assert project.rows("a", "amount, label") == [(20, "n1"), (40, "x"), (60, "n3")]
    project.sql("DELETE FROM raw.d WHERE d_id = 2")
    project.model("base", staging())
    assert "lose 1 of" in project.refused("run")


def test_a_value_that_a_merge_never_updates_is_at_stake(project):
    project.model("a", rows(), MERGE + 'update_columns = ["ts"]')
    project.run()
    project.sql("UPDATE raw.t SET amount = 50 WHERE id = 1")
    project.model("a", rows(amount="amount + 1"))
    assert "lose 1 of" in project.refused("run")


def test_following_a_renamed_source_column_is_not_refused(project):
    project.model("a", rows(), INCREMENTAL)
    project.run()
    project.sql(f"{FOURTH}; ALTER TABLE raw.t RENAME amount TO total")
    project.model("a", rows(amount="total"))
    project.run()
    assert column(project, "a") == [10, 20, 30, 40]


def test_a_variables_value_is_not_logic_and_its_rows_are_at_stake(project):
    project.model("a", rows() + " WHERE id = @var(id)", MERGE)
    project.run("--var", "id=1")
    project.model("a", rows(amount="amount + 1") + " WHERE id = @var(id)")
    assert "lose 1 of" in project.refused("run", "--var", "id=2")
    project.run("--var", "id=1")
    project.run("--var", "id=2")
    assert column(project, "a") == [11, 21]


def test_a_new_column_is_filled_if_it_can_be_and_else_left_empty(project):
    project.model("a", rows(), INCREMENTAL + 'on_schema_change = "append_new_columns"')
    project.run()
    project.model("a", "SELECT id, amount AS amount, ts, note FROM raw.t")
    project.run()
    assert column(project, "a", "note") == ["n1", "n2", "n3"]
    project.sql(f"{PURGE}; {FOURTH}")
    project.model("a", "SELECT id, amount AS amount, ts, note, -id AS minus FROM raw.t")
    project.run()
    assert column(project, "a", "minus") == [-4, None, None, None]


def test_a_rebuild_that_fails_is_tried_again(project):
    project.model("base", staging())
    project.model(
        "a", rows("base"), INCREMENTAL + '[[tests]]\ntype = "not_null"\ncolumn = "amount"'
    )
    project.run()
    project.model("base", staging("nullif(amount, 10)"))
    assert project.command("run").code != 0
    assert column(project, "a") == [10, 20, 30]
    project.model("base", staging("amount + 1"))
    project.run()
    assert column(project, "a") == [11, 21, 31]


def test_a_branch_is_rebuilt_without_asking(project):
    project.model("a", rows(), INCREMENTAL)
    project.run("--shadow")
    project.sql(PURGE)
    project.model("a", rows(amount="amount + 1"))
    project.run("--shadow")
    assert column(project, "a_rocky_shadow") == [21, 31]


@pytest.mark.parametrize("edited", ["merged", "a"])
def test_a_version_that_the_parent_is_about_to_overwrite_is_at_stake(project, edited):
    project.model("merged", rows(), MERGE)
    project.model("a", rows("merged"), INCREMENTAL)
    project.run()
    project.sql("UPDATE raw.t SET amount = 50, ts = '2026-02-01' WHERE id = 1")
    project.model(edited, rows("merged" if edited == "a" else "raw.t", "amount + 1"))
    assert "lose 1 of the 3 rows in main.a" in project.command("run").stderr
    assert column(project, "a") == [10, 20, 30]


@pytest.mark.parametrize(
    "parent",
    [
        "SELECT DISTINCT id, {} AS amount, ts, current_timestamp AS seen FROM raw.t",
        "SELECT id, sum({}) AS amount, ts, uuid() AS seen FROM raw.t GROUP BY ALL",
        "SELECT id, {} AS amount, ts, now() AS seen FROM raw.t UNION SELECT 1, 1, NULL, NULL"
        " WHERE false",
    ],
)
def test_a_parents_impure_column_is_not_at_stake(project, parent):
    project.model("base", parent.format("amount"))
    project.model("a", "SELECT *, seen::VARCHAR AS label FROM base", INCREMENTAL)
    project.run()
    project.model("base", parent.format("amount * 2"))
    project.run()
    assert column(project, "a") == [20, 40, 60]
    project.sql(PURGE)
    project.model("base", parent.format("amount"))
    assert "lose 1 of the 3 rows" in project.refused("run")


def test_a_parents_newest_group_is_not_at_stake(project):
    daily = "SELECT ts::DATE AS ts, sum(amount) * {} AS amount FROM raw.t GROUP BY 1"
    project.model("base", daily.format(1))
    project.model("a", "FROM base", strategy("incremental", TIMESTAMP, 'unique_key = ["ts"]'))
    project.run()
    project.sql("INSERT INTO raw.t VALUES (5, 5, 'n5', '2026-01-04 10:00')")
    project.model("base", daily.format(2))
    project.run()
    assert column(project, "a") == [20, 40, 70]


@pytest.mark.parametrize("first", [(), ("--model", "base")])
def test_a_parent_that_sums_each_partition_is_computed_that_way(project, first):
    daily = "SELECT @start_date::TIMESTAMP AS ts, sum(amount) * {} AS amount FROM raw.t" + WINDOW
    project.model("base", daily.format(1), DAILY)
    project.model("a", "SELECT * FROM base WHERE amount > 0", INCREMENTAL)
    project.run(*DAYS)
    project.model("base", daily.format(2))
    project.run(*first, *DAYS)
    project.run(*DAYS)
    assert column(project, "a") == [20, 40, 60]


def test_an_edit_to_a_macros_default_reaches_the_rows(project):
    macro = 'CREATE OR REPLACE MACRO f(x BIGINT, "end" := {}) AS x * "end", (x VARCHAR, k) AS 0'
    project.model("a", rows(amount="f(amount)"), INCREMENTAL)
    for factor in (2, 3):
        project.sql(macro.format(factor))
        project.run()
        assert column(project, "a") == [10 * factor, 20 * factor, 30 * factor]


def test_an_edit_reaches_through_depends_on_where_the_sql_hides_the_parent(project):
    project.model("a", "SELECT * FROM query_table('base')", f'depends_on = ["base"]\n{INCREMENTAL}')
    for amount in ("amount", "amount * 2"):
        project.model("base", rows(amount=amount))
        project.run()
    assert column(project, "a") == [20, 40, 60]


def test_a_variable_that_names_the_source_is_not_logic(project):
    project.sql("CREATE TABLE raw.u AS FROM raw.t; UPDATE raw.u SET ts = '2026-02-01', amount = 40")
    project.model("a", rows("raw.@var(batch)"), INCREMENTAL)
    for batch in "tu":
        project.run("--var", f"batch={batch}")
    assert column(project, "a") == [10, 20, 30, 40, 40, 40]


def test_the_hint_works_where_two_readers_have_rows_at_stake(project):
    project.model("base", rows())
    for name in "ab":
        project.model(name, rows("base"), INCREMENTAL)
    project.run()
    project.sql(PURGE)
    project.model("base", rows(amount="amount * 2"))
    for _ in "ab":
        for flags in re.findall(r"--(?:select|model) \S+ --\S+ ?\w?", project.refused("run")):
            project.run(*flags.split())
    assert column(project, "a") == column(project, "b") == [40, 60]


def test_a_macro_that_adds_rows_reaches_them_from_a_column_that_is_not_read(project):
    project.sql("CREATE MACRO spread(x) AS unnest([x]); CREATE MACRO parts(x) AS spread(x)")
    project.model("staged", "SELECT *, parts(amount) AS part FROM raw.t")
    project.model("a", "SELECT amount, ts FROM staged", INCREMENTAL)
    project.run()
    project.sql("CREATE OR REPLACE MACRO spread(x) AS unnest([x, x])")
    project.run()
    assert column(project, "a") == [10, 10, 20, 20, 30, 30]
