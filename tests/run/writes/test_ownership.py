import pytest

from tests.run.writes.support import (
    DAILY,
    FOURTH,
    INCREMENTAL,
    KEEPING,
    MERGE,
    PURGE,
    SNAPSHOT,
    VIEW,
    WINDOW,
    column,
)

ALL = "SELECT * FROM raw.t"
BY_HAND = "CREATE TABLE a AS SELECT 0::BIGINT AS id, 1::BIGINT AS amount, 'x' AS note, "
BY_HAND += "TIMESTAMP '2026-01-01' AS ts"


@pytest.mark.parametrize("sidecar", ["", VIEW, INCREMENTAL, MERGE, SNAPSHOT])
@pytest.mark.parametrize("flags", [(), ("--full-refresh",), ("--dry-run",)])
def test_a_table_made_by_hand_is_left_alone(project, sidecar, flags):
    project.sql(BY_HAND)
    project.model("a", ALL, sidecar)
    message = project.refused("run", *flags)
    assert "main.a exists" in message and "--adopt" in message


def test_a_view_made_by_hand_is_left_alone(project):
    project.sql("CREATE VIEW a AS SELECT 1 AS id")
    project.model("a", ALL)
    assert "--adopt" in project.refused("run")


def test_a_seed_leaves_a_table_made_by_hand_alone(project):
    project.sql("CREATE SCHEMA seeds; CREATE TABLE seeds.s AS SELECT 7 AS id")
    project.write("seeds/s.csv", "id\n1\n")
    assert "--adopt" in project.refused("seed")
    project.run("--adopt")
    assert project.rows("seeds.s") == [(1,)]


@pytest.mark.parametrize("kind", KEEPING)
def test_adopting_carries_on_from_kept_rows(project, kind):
    sidecar, end, flags = KEEPING[kind]
    project.sql(BY_HAND)
    project.model("a", ALL + end, sidecar)
    project.run("--adopt", *flags)
    project.run()
    assert column(project, "a") == [1, 10, 20, 30]


def test_adopting_replaces_any_other_table_and_keeps_its_comment(project):
    project.sql(f"{BY_HAND}; COMMENT ON TABLE a IS 'Ask finance. It''s theirs.'")
    project.model("a", ALL)
    project.run("--adopt")
    project.run()
    assert column(project, "a") == [10, 20, 30]
    [(comment,)] = project.sql("SELECT comment FROM duckdb_tables() WHERE table_name = 'a'")
    assert comment.startswith("Ask finance. It's theirs.\n\nrocky build=")
    assert comment.count("rocky build=") == 1


def test_text_around_a_stamp_does_not_hide_it(project):
    project.configure("[run]\nskip_unchanged = true")
    project.model("a", ALL)
    project.run()
    [(stamp,)] = project.sql("SELECT comment FROM duckdb_tables() WHERE table_name = 'a'")
    project.sql(f"COMMENT ON TABLE a IS 'Before. {stamp}. After.'")
    assert project.run().skipped == {"a"}


def test_a_renamed_model_adopts_its_rows(project):
    project.configure("[run]\nskip_unchanged = true")
    target = '[target]\ntable = "kept"\n'
    project.model("a", ALL, INCREMENTAL + target)
    project.run()
    project.sql(PURGE)
    project.run()
    for suffix in ("sql", "toml"):
        (project.root / f"models/a.{suffix}").rename(project.root / f"models/b.{suffix}")
    assert "another model, a" in project.refused("run")
    project.run("--adopt")
    project.sql(FOURTH)
    project.run()
    assert column(project, "kept") == [10, 20, 30, 40]


@pytest.mark.parametrize("flags", [(), ("--full-refresh",), ("--adopt", "--full-refresh")])
@pytest.mark.parametrize("sidecar", ["", VIEW, MERGE])
@pytest.mark.parametrize("loss", ["nothing", "store", "comment"])
def test_nothing_replaces_a_snapshot(project, flags, sidecar, loss):
    project.model("a", ALL, SNAPSHOT)
    project.run()
    if loss == "store":
        project.state.unlink()
    if loss == "comment":
        project.sql("COMMENT ON TABLE a IS 'Price history'")
    project.model("a", ALL, sidecar)
    message = project.refused("run", *flags)
    assert "snapshot's history" in message
    assert "drop" not in message and "--full-refresh" not in message


@pytest.mark.parametrize("kind", KEEPING)
@pytest.mark.parametrize("sidecar", ["", VIEW, SNAPSHOT])
def test_kept_rows_outlast_a_change_of_strategy(project, kind, sidecar):
    first, end, flags = KEEPING[kind]
    project.model("a", ALL + end, first)
    project.run(*flags)
    project.sql(PURGE)
    project.state.unlink()
    project.model("a", ALL, sidecar)
    assert "lose 1 of the 3 rows" in project.refused("run")
    project.run("--full-refresh")
    assert column(project, "a") == [20, 30]


@pytest.mark.parametrize("sidecar", ["", VIEW, SNAPSHOT, MERGE])
def test_a_strategy_changes_freely_where_no_row_is_at_stake(project, sidecar):
    project.model("a", ALL, INCREMENTAL)
    project.run()
    project.sql(FOURTH)
    project.model("a", ALL, sidecar)
    project.run()
    assert column(project, "a") == [10, 20, 30, 40]


def test_a_table_that_turns_incremental_keeps_its_rows_unless_its_sql_changed(project):
    project.model("a", ALL)
    project.model("b", ALL)
    project.run()
    project.sql(PURGE)
    project.model("a", ALL, INCREMENTAL)
    project.model("b", "SELECT * REPLACE (amount + 1 AS amount) FROM raw.t", INCREMENTAL)
    project.run()
    assert (column(project, "a"), column(project, "b")) == ([10, 20, 30], [21, 31])


@pytest.mark.parametrize("flags", [(), ("--full-refresh",), ("--partition", "2026-01-03")])
@pytest.mark.parametrize("sidecar", ["", VIEW, INCREMENTAL])
def test_a_table_that_turns_time_interval_gets_all_its_partitions(project, sidecar, flags):
    project.model("a", ALL, sidecar)
    project.run()
    project.model("a", ALL + WINDOW, DAILY + "batch_size = 1000")
    project.run(*flags)
    assert column(project, "a") == [10, 20, 30]


def test_development_never_takes_productions_table(project):
    project.configure('[targets.dev]\nschema = "old"')
    project.model("a", ALL, schema="old")
    project.run()
    project.model("a", "SELECT 1 AS amount", schema="new")
    assert "production's table" in project.refused("run", "--target", "dev", "--adopt")


def test_a_shadow_run_leaves_a_targets_table_alone(project):
    project.configure('[targets.dev]\nschema = "dev"')
    project.model("a", ALL)
    project.run("--target", "dev")
    assert "target dev run" in project.refused("run", "--shadow", "--shadow-schema", "dev")


def test_a_history_that_dbt_began_is_carried_on(project):
    project.sql("""
        CREATE TABLE a AS SELECT id, amount, 'v' || amount AS dbt_scd_id,
               began::TIMESTAMP AS dbt_valid_from, ended::TIMESTAMP AS dbt_valid_to
        FROM (VALUES (1::BIGINT, 8::BIGINT, '2025-01-01', '2025-02-01'), (1, 9, '2025-02-01', NULL))
            AS versions(id, amount, began, ended)
    """)
    names = "".join(f'{n} = "{n}"\n' for n in ("dbt_scd_id", "dbt_valid_from", "dbt_valid_to"))
    sidecar = f"{SNAPSHOT}[strategy.snapshot_meta_column_names]\n{names}"
    project.model("a", "SELECT id, amount FROM raw.t WHERE id = 1", sidecar)
    project.run("--adopt")
    assert project.rows("a", "amount, is_current") == [(8, False), (9, False), (10, True)]
