"""Nothing that happens to the Delta table gives a wrong skip or a stale reader."""

import shutil

import pytest
from deltalake import DeltaTable, write_deltalake

from rocky_engine.adapters.delta.table import LakeTable
from tests.adapters.delta.support import delta_rows, files_in, live_files
from tests.gate.machine import delta
from tests.gate.machine.machine import WatermarkMachine
from tests.gate.machine.plans import Model
from tests.harness import THIRD_ORDER, Sandbox
from tests.run.faults.dying import kill_at


@pytest.fixture(params=["content", "watermark"])
def evidence(request):
    return request.param


def gated(shop, evidence="content"):
    shop.configure(
        f'[run]\nskip_unchanged = true\nskip_evidence = "{evidence}"\n'
        "skip_rowcount_fallback = true\n"
    )
    shop.run()
    return shop.root / "lake/orders"


def append(folder, **options):
    write_deltalake(folder, DeltaTable(folder).scan().read_all(), mode="append", **options)


def add_column(folder):
    rows = DeltaTable(folder).scan().read_all()
    wider = rows.append_column("extra", rows["id"])
    write_deltalake(
        folder, wider, mode="overwrite", schema_mode="overwrite", partition_by="customer"
    )


UPSETS = {
    "append": append,
    "update": lambda folder: DeltaTable(folder).update({"amount": "amount + 1"}),
    "add_column": add_column,
    "delete_rows": delta.delete_rows,
    "remove_file": delta.remove_file,
    "damage_file": delta.damage_file,
    "remove_folder": delta.remove_folder,
    "remove_log": lambda folder: shutil.rmtree(folder / "_delta_log"),
}


def test_unchanged_models_skip_and_a_change_reaches_the_reader(shop, evidence):
    folder = gated(shop, evidence)
    before = files_in(folder)
    assert shop.run().skipped == {"orders", "total"}
    assert shop.run("--model", "total").skipped == {"total"}
    assert files_in(folder) == before

    shop.sql(THIRD_ORDER)
    assert shop.run("--model", "orders").built == {"orders"}
    assert shop.run("--model", "total").built == {"total"}
    assert shop.rows("total") == [(60,)]


def test_a_rebuild_with_the_same_rows_stops_at_the_reader(shop):
    folder = gated(shop)
    before = live_files(folder)
    shop.model("orders", "SELECT * FROM raw.orders WHERE id > 0 ORDER BY id DESC")
    assert shop.run().decisions == {"orders": "build", "total": "skip"}
    assert live_files(folder) == before


@pytest.mark.parametrize(
    ("how", "evidence"),
    [*((how, "content") for how in UPSETS), ("update", "watermark"), ("damage_file", "watermark")],
)
def test_an_upset_table_refuses_its_readers_until_it_is_rebuilt(shop, evidence, how):
    folder = gated(shop, evidence)
    files, rows = live_files(folder), delta_rows(folder)
    UPSETS[how](folder)

    assert "main.orders cannot be read as it was built" in shop.refused("run", "--model", "total")
    assert "is not as it was built" in shop.run().reason("orders")
    assert (live_files(folder), delta_rows(folder)) == (files, rows)
    assert shop.rows("total") == [(30,)]
    assert shop.run().skipped == {"orders", "total"}


def test_drift_is_seen_through_views_and_checks_with_the_gate_off(shop):
    shop.model("lens", "SELECT * FROM orders", '[strategy]\ntype = "view"\n')
    shop.model("far", "SELECT * FROM lens")
    shop.model(
        "ids",
        "SELECT 1 AS id",
        '[[tests]]\ntype = "relationships"\ncolumn = "id"\nto_table = "orders"\nto_column = "id"\n',
    )
    shop.run()
    append(shop.root / "lake/orders")

    for command in (
        ["run", "--model", "far"],
        ["run", "--model", "ids"],
        ["test", "--declarative"],
    ):
        assert "at version 1" in shop.refused(*command)


def test_commits_that_change_no_file_leave_the_skip(shop, evidence):
    folder = gated(shop, evidence)
    shop.sql(THIRD_ORDER)
    shop.run()
    LakeTable(folder).set_properties({"delta.logRetentionDuration": "interval 90 days"})
    assert LakeTable(folder).vacuum(0)
    DeltaTable(folder).create_checkpoint()
    assert shop.run().skipped == {"orders", "total"}


def test_a_damaged_log_fails_the_model_and_says_what_to_do(shop):
    folder = gated(shop)
    next(folder.glob("_delta_log/*.json")).write_text('{"add": ')
    answer = shop.command("run")
    assert answer.code != 0
    assert "move the folder away" in answer.stderr
    assert not answer.skipped


def test_deletion_vectors_are_not_read_past(shop):
    folder = gated(shop)
    DeltaTable(folder).alter.set_table_properties({"delta.enableDeletionVectors": "true"})
    assert "deletionVectors" in shop.refused("run", "--model", "total")


@pytest.mark.parametrize(
    ("place", "committed"),
    [
        ("rocky_engine.adapters.delta.parquet.file_name", False),
        ("rocky_engine.adapters.delta.log.commit", False),
        ("rocky_engine.strategies.content_addressed.publish", True),
    ],
)
def test_a_kill_leaves_a_whole_version_and_no_wrong_skip(shop, place, committed):
    folder = gated(shop)
    shop.sql(THIRD_ORDER)
    kill_at(shop, place)
    assert len(shop.rows("orders")) == 2
    assert len(delta_rows(folder)) == (3 if committed else 2)

    # The source is again what the recorded build read, so only the log can tell.
    shop.sql("DELETE FROM raw.orders WHERE id = 3")
    assert shop.run().decisions["orders"] == ("build" if committed else "skip")
    assert len(delta_rows(folder)) == 2
    shop.sql(THIRD_ORDER)
    shop.run()
    assert shop.rows("total") == [(60,)]
    assert not (folder / "_rocky_work").exists()


def relocated(shop, how):
    moved = Sandbox(shop.root.with_name("elsewhere"))
    shutil.rmtree(moved.root)
    how(shop.root, moved.root)
    return moved


def test_a_moved_project_still_skips(shop, evidence):
    gated(shop, evidence)
    moved = relocated(shop, shutil.move)
    assert moved.run("--model", "total").skipped == {"total"}
    assert moved.run().skipped == {"orders", "total"}
    assert len(moved.rows("orders")) == 2


def test_a_copy_without_the_files_does_not_lean_on_the_original(shop):
    folder = gated(shop)
    before = files_in(folder)
    copy = relocated(shop, shutil.copytree)
    shutil.rmtree(copy.root / "lake")

    assert str(folder) in copy.refused("run", "--model", "total")
    assert copy.run().built == {"orders"}
    assert live_files(copy.root / "lake/orders") == live_files(folder)
    assert files_in(folder) == before


def test_the_state_machine_agrees_after_each_accident():
    machine = WatermarkMachine()
    try:
        machine.start(graph=[Model("star", kind="delta"), Model("narrow", "m0", kind="delta")])
        machine.full_run()
        for how in delta.ACCIDENTS:
            assert machine.referee.settled
            machine.upset_delta_table("m0", how)
    finally:
        machine.teardown()
