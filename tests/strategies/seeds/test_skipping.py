"""When a seed is reloaded, and what that means for the models that read it."""

import pytest

from rocky_engine.strategies.seeds import reading
from tests.strategies.seeds.support import seed, write_seed


@pytest.fixture
def seeded(project):
    project.configure("[run]\nskip_unchanged = true")
    write_seed(project, "id\n1\n")
    seed(project)
    return project


@pytest.mark.parametrize("policy", ["watermark", "content"])
def test_a_skipped_seed_lets_readers_skip_and_a_changed_one_rebuilds_them(seeded, policy):
    seeded.model("doubled", "SELECT id * 2 AS id FROM seeds.items")
    seeded.run("--skip-evidence", policy)
    assert seed(seeded).json["tables_skipped"] == 1
    assert seeded.run("--skip-evidence", policy).skipped == {"items", "doubled"}

    write_seed(seeded, "id\n2\n")
    assert seed(seeded).json["tables_loaded"] == 1
    assert seeded.run("--skip-evidence", policy).built == {"doubled"}
    assert seeded.rows("doubled") == [(4,)]


def test_flags_override_the_setting_and_hooks_run_only_with_a_load(project):
    project.sql("CREATE TABLE loads (n INTEGER)")
    write_seed(project, "id\n1\n", 'post_hook = ["INSERT INTO loads VALUES (1)"]')

    def loads_after(*flags):
        seed(project, *flags)
        return len(project.rows("loads"))

    assert [loads_after(), loads_after(), loads_after("--skip-unchanged")] == [1, 2, 2]
    project.configure("[run]\nskip_unchanged = true")
    assert [loads_after("--force-rebuild"), loads_after("--no-skip-unchanged")] == [3, 4]


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE seeds.items SET id = 9",
        "ALTER TABLE seeds.items RENAME id TO other",
        "CREATE OR REPLACE TABLE seeds.items AS SELECT 9::BIGINT AS id",
    ],
)
def test_a_table_that_was_tampered_with_is_reloaded(seeded, edit):
    seeded.sql(edit)
    seed(seeded)
    assert seeded.rows("seeds.items", "id") == [(1,)]


def test_an_edited_sidecar_reloads(seeded):
    write_seed(seeded, "id\n1\n", '[column_types]\nid = "VARCHAR"')
    seed(seeded)
    assert seeded.rows("seeds.items") == [("1",)]


def test_a_file_that_changes_during_the_load_is_loaded_next_time(seeded, monkeypatch):
    typed_query = reading.typed_query

    def edit_first(*arguments):
        write_seed(seeded, "id\n2\n")
        return typed_query(*arguments)

    monkeypatch.setattr(reading, "typed_query", edit_first)
    seed(seeded, "--force-rebuild")
    assert seeded.rows("seeds.items") == [(1,)]
    seed(seeded)
    assert seeded.rows("seeds.items") == [(2,)]
