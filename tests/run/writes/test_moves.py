import pytest

from tests.run.writes.support import FOURTH, INCREMENTAL, KEEPING, PURGE, SNAPSHOT, VIEW, column

ALL = "SELECT * FROM raw.t"


def tables(project):
    return project.tables() - {"raw.t"}


@pytest.mark.parametrize("kind", [*KEEPING, "snapshot"])
def test_kept_rows_come_along_and_back(project, kind):
    sidecar, end, flags = KEEPING.get(kind, (SNAPSHOT, "", ()))
    project.model("a", ALL + end, sidecar, schema="old")
    project.model("reader", "SELECT amount FROM a", VIEW)
    project.run(*flags)
    project.sql(PURGE)
    for schema in ("new", "old"):
        project.model("a", ALL + end, sidecar, schema=schema)
        project.run("--dry-run")
        assert f"has moved to {schema}.a" in project.run().stderr
        assert tables(project) == {f"{schema}.a", "main.reader"}
        assert column(project, f"{schema}.a") == column(project, "reader") == [10, 20, 30]


@pytest.mark.parametrize("sidecar", ["", INCREMENTAL])
def test_the_old_name_stays_current_until_the_readers_are_built(project, sidecar):
    project.model("a", ALL, sidecar, schema="old")
    project.model("reader", "SELECT amount FROM a", VIEW)
    project.run()
    project.sql(FOURTH)
    project.model("a", ALL, sidecar, schema="new")
    project.run("--model", "a")
    assert column(project, "old.a") == column(project, "reader") == [10, 20, 30, 40]
    project.run()
    assert tables(project) == {"new.a", "main.reader"}


def test_a_deleted_sidecar_does_not_strand_a_history(project):
    project.model("a", ALL, SNAPSHOT, schema="history")
    project.run()
    (project.root / "models/a.toml").unlink()
    assert "history.a holds a snapshot's history" in project.refused("run")


@pytest.mark.parametrize(("sidecar", "flags"), [(INCREMENTAL, ()), (SNAPSHOT, ("--full-refresh",))])
def test_a_second_move_without_the_store_does_not_guess_the_table(project, sidecar, flags):
    project.model("a", ALL, sidecar, schema="first")
    project.run()
    project.state.unlink()
    project.sql(FOURTH)
    project.model("a", ALL, sidecar, schema="second")
    project.run()
    project.state.unlink()
    project.sql("DELETE FROM raw.t")
    project.model("a", ALL, sidecar, schema="third")
    assert "kept rows in first.a and second.a" in project.refused("run", *flags)
    for schema in ("second", "third"):
        project.model("a", ALL, sidecar, schema=schema)
        project.run()
    assert column(project, "third.a") == [10, 20, 30, 40]


def test_another_stores_table_is_copied_and_left(project):
    project.model("a", ALL, INCREMENTAL, schema="old")
    project.run()
    project.sql(f"{PURGE}; {FOURTH}")
    project.state.unlink()
    project.model("a", ALL, INCREMENTAL, schema="new")
    assert "no longer updates old.a" in project.run().stderr
    assert (column(project, "old.a"), column(project, "new.a")) == ([10, 20, 30], [10, 20, 30, 40])


def test_a_schema_that_every_model_has_left_is_not_dropped(project):
    project.model("a", ALL, INCREMENTAL)
    project.model("b", "SELECT * FROM a")
    project.run()
    project.sql(f"{PURGE}; {FOURTH}")
    project.write("models/_defaults.toml", '[target]\nschema = "mine"')
    assert "out of the schema main, whose tables are no longer updated" in project.run().stderr
    assert column(project, "main.a") == column(project, "main.b") == [10, 20, 30]
    assert column(project, "mine.b") == [10, 20, 30, 40]


def test_another_environment_is_no_move(project, monkeypatch):
    project.model("a", ALL, INCREMENTAL, schema="${SCHEMA}")
    for schema in ("prod", "dev"):
        monkeypatch.setenv("SCHEMA", schema)
        project.run()
        project.sql(PURGE)
    assert (column(project, "prod.a"), column(project, "dev.a")) == ([10, 20, 30], [20, 30])


def test_a_deferred_run_and_a_target_move_nothing(project):
    project.configure('[targets.dev]\nschema = "dev"')
    project.model("a", ALL, schema="prod")
    project.model("b", "SELECT * FROM a", schema="prod")
    project.run("--target", "dev")
    project.run()
    project.model("b", "SELECT * FROM a", schema="mine")
    project.run("--model", "b", "--defer", "--defer-to", "prod")
    assert tables(project) == {"prod.a", "prod.b", "dev.a", "dev.b", "mine.b"}


def test_a_table_renamed_by_hand_is_the_users(project):
    project.model("a", ALL, INCREMENTAL)
    project.run()
    project.sql(f"ALTER TABLE a RENAME TO backup; {PURGE}")
    project.run()
    assert (column(project, "backup"), column(project, "a")) == ([10, 20, 30], [20, 30])


def test_a_model_waits_for_kept_rows_to_leave_its_target(project):
    project.model("a", ALL, INCREMENTAL + '[target]\ntable = "t"')
    project.run()
    project.sql(PURGE)
    project.model("a", ALL, INCREMENTAL)
    project.model("b", ALL, '[target]\ntable = "t"')
    assert "first run a alone" in project.refused("run", "--adopt")
    project.run("--model", "a")
    project.run()
    assert (column(project, "a"), column(project, "main.t")) == ([10, 20, 30], [20, 30])


@pytest.mark.parametrize("source", ["main.base", "raw.v"])
def test_the_leftover_of_a_removed_model_is_an_error(project, source):
    project.model("base", ALL)
    project.run()
    project.sql("CREATE VIEW raw.v AS FROM main.base")
    (project.root / "models/base.sql").unlink()
    project.model("a", f"SELECT * FROM {source}")
    assert "a leftover of base" in project.refused("run")
    project.write("models/a.toml", '[[sources]]\nschema = "main"\ntable = "base"')
    project.run()
    assert column(project, "a") == [10, 20, 30]


def test_another_projects_table_is_a_source(project):
    project.model("base", ALL)
    project.run()
    (project.root / "models/base.sql").unlink()
    config = project.root / "rocky.toml"
    config.write_text(config.read_text().replace("pipeline.main", "pipeline.other"))
    project.model("a", "SELECT * FROM main.base")
    project.run()
    assert column(project, "a") == [10, 20, 30]


@pytest.mark.parametrize("sidecar", ["", INCREMENTAL])
def test_a_table_made_under_the_old_name_is_the_users(project, sidecar):
    for schema in ("old", "new"):
        project.model("a", ALL, sidecar, schema=schema)
        project.run()
    project.sql("CREATE TABLE old.a AS SELECT 7 AS amount")
    assert "old.a" not in project.run().stderr
    project.model("a", ALL, sidecar, schema="old")
    assert "no model has built it" in project.refused("run")
    assert column(project, "old.a") == [7]


def test_an_old_table_without_a_stamp_gives_its_rows_and_stays(project):
    project.model("a", ALL, INCREMENTAL, schema="old")
    project.run()
    project.sql(f"{PURGE}; COMMENT ON TABLE old.a IS 'mine'")
    project.model("a", ALL, INCREMENTAL, schema="new")
    assert "no longer updates old.a" in project.run().stderr
    project.run()
    assert column(project, "old.a") == column(project, "new.a") == [10, 20, 30]


def test_kept_rows_are_not_left_behind_for_an_earlier_copy(project):
    project.model("a", ALL, INCREMENTAL, schema="old")
    project.run()
    project.state.unlink()
    project.sql(FOURTH)
    project.model("a", ALL, INCREMENTAL, schema="new")
    project.run()
    project.sql("DELETE FROM raw.t")
    project.model("a", ALL, INCREMENTAL, schema="old")
    assert "latest kept rows are in new.a" in project.refused("run")
    project.sql("ALTER TABLE old.a RENAME TO earlier")
    project.run()
    assert column(project, "old.a") == [10, 20, 30, 40]


def test_an_old_table_is_a_leftover_to_a_reader_that_runs_alone(project):
    project.model("a", ALL, schema="old")
    project.model("reader", "SELECT * FROM old.a")
    project.run()
    project.state.unlink()
    project.model("a", ALL, schema="new")
    project.run("--model", "a")
    assert "a leftover of a" in project.refused("run", "--model", "reader")
