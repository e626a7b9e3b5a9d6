"""Choosing seeds, sidecars, refusals and failures."""

import json
import signal

import pytest
from filelock import FileLock

from tests.interrupting import ENDLESS, interrupt
from tests.strategies.seeds.support import seed, write_seed


def test_a_sidecar_names_the_table_and_its_hooks_run_around_the_load(project):
    write_seed(
        project,
        "id\tnote, short\n1\ta, b\n",
        """
        name = "goods"
        pre_hook = ["CREATE TABLE log AS SELECT '${NOT_SET}' AS entry"]
        post_hook = ["INSERT INTO log SELECT count(*) FROM ref.stock"]
        target = { schema = "ref", table = "stock" }
        """,
        file="items.tsv",
    )
    [table] = seed(project).json["tables"]
    del table["duration_ms"]
    assert table == {"name": "goods", "target": "shop.ref.stock", "rows": 1, "columns": 2}
    assert project.rows("ref.stock") == [(1, "a, b")]
    assert project.rows("log") == [("${NOT_SET}",), ("1",)]


def test_a_directory_and_a_filter_choose_the_seeds(project):
    for name in ("data/a.csv", "data/b.csv", "data/~$a.csv", "data/c.toml", "seeds/a.csv"):
        project.write(name, f"v\n{name}\n")
    assert "data/c.toml: no .csv or .tsv file" in project.refused("seed", "--seeds", "data")
    (project.root / "data/c.toml").rename(project.root / "data/c.xlsx")
    answer = seed(project, "--seeds", "data", "--filter", "A", "-o", "table")
    assert "1 loaded" in answer.stdout
    assert "data/c.xlsx is ignored" in answer.stderr
    assert project.tables() == {"seeds.a"}
    assert project.rows("seeds.a") == [("data/a.csv",)]
    assert "the seeds are a, b\n" in project.refused("seed", "--seeds", "data", "--filter", "zzz")
    assert "cannot read the seeds directory" in project.refused("seed", "--seeds", "absent")


def test_a_shared_target_is_refused_before_any_write(project):
    write_seed(project, "id\n1\n", file="first.csv")
    write_seed(project, "id\n1\n")
    twin = write_seed(project, "id\n2\n", 'target.table = "ITEMS"', file="goods.tsv")
    assert "also writes shop.seeds.items" in project.refused("seed")
    twin.unlink()
    twin.with_suffix(".toml").unlink()
    project.model("items", "SELECT 1 AS id", schema="seeds")
    assert "model items (models/items.sql) also writes" in project.refused("seed")


def test_a_failed_hook_undoes_the_whole_seed_and_no_other(project):
    write_seed(project, "id\n1\n")
    seed(project)
    hooks = 'pre_hook = ["CREATE TABLE log (n INT)"]\npost_hook = ["SELECT nothing"]'
    write_seed(project, "id\n2\n", hooks)
    write_seed(project, "id\n3\n", file="later.csv")
    answer = project.command("seed")
    assert (answer.code, answer.json["tables_loaded"], answer.json["tables_failed"]) == (1, 1, 1)
    assert "statement 1 of `post_hook` failed" in answer.stderr
    assert project.tables() == {"seeds.items", "seeds.later"}
    assert project.rows("seeds.items") == [(1,)]


@pytest.mark.parametrize("command", ["seed", "run"])
@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_a_seed_replaces_what_was_made_by_hand_only_with_adopt(project, command, kind):
    project.sql(f"CREATE SCHEMA seeds; CREATE {kind} seeds.Items AS SELECT 0 AS id")
    write_seed(project, "id\n1\n")
    assert "--adopt" in project.refused(command)
    assert project.command(command, "--adopt").code == 0
    assert project.rows("seeds.items") == [(1,)]


def test_a_table_that_an_earlier_version_loaded_is_the_seeds_own(project):
    project.sql("""
        CREATE SCHEMA seeds;
        CREATE TABLE seeds.items AS SELECT 0 AS id;
        COMMENT ON TABLE seeds.items IS 'rocky build=seed-0123 model=seed:items logic=4567'
    """)
    write_seed(project, "id\n1\n")
    assert "warnings" not in project.run().json
    assert project.rows("seeds.items") == [(1,)]


def test_a_seed_waits_for_the_lock_of_a_run(project):
    config = project.root / "rocky.toml"
    config.write_text(config.read_text().replace("[adapter]", "[adapter]\ntimeout_secs = 0"))
    write_seed(project, "id\n1\n")
    with FileLock(f"{project.database}.lock"):
        assert "locked by another run" in project.refused("seed")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_old_table_and_starts_no_other_seed(project, number):
    write_seed(project, "id\n1\n")
    seed(project)
    write_seed(project, "id\n2\n", f'post_hook = ["{ENDLESS}"]')
    write_seed(project, "id\n3\n", file="later.csv")
    stdout = interrupt(project, "seed", number=number)
    assert json.loads(stdout)["interrupted"]
    assert project.tables() == {"seeds.items"}
    assert project.rows("seeds.items") == [(1,)]
