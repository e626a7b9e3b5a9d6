"""Histories that once went wrong. The machine's rules compare every table with the reference."""

from dataclasses import replace

import pytest

from tests.gate.machine.plans import Model
from tests.gate.machine.promise import plans as kept
from tests.gate.machine.promise.machine import PromiseMachine
from tests.gate.machine.replay import history
from tests.gate.machine.shapes import FILES


def test_a_view_over_a_csv_file_skips_and_still_follows_the_file():
    with history(Model("star", FILES, kind="view"), Model("star", "m0")) as machine:
        machine.full_run()
        machine.write_file(0, 3)
        machine.full_run()
        assert machine.world.project.rows("m1", "v") == [(3,)]


def test_a_parent_whose_columns_traded_names_is_not_vouched_for_by_its_stamp():
    with history(Model("star"), Model("narrow", "m0")) as machine:
        machine.tamper("m0", "trade_names")
        machine.partial_run(("m1",))
        assert machine.world.project.rows("m1", "id, v") == [(1, 0), (2, 1), (3, 1), (4, 2)]


def test_a_macro_in_a_column_that_nobody_reads_is_no_change_of_logic():
    graph = kept.Model("macro"), kept.Model("without_v", "m0", kind="append")
    with history(*graph, machine=PromiseMachine) as machine:
        machine.purge("raw.a")
        machine.redefine_macro(2)
        machine.full_run()
        assert machine.world.project.rows("m1", "id") == [(1,), (2,), (3,), (4,)]


def test_a_table_goes_when_its_name_moves_away_and_its_new_name_is_ephemeral():
    with history(Model("star"), Model("narrow")) as machine:
        machine.swap_names(pair=["m0", "m1"])
        machine.edit(edit=("m1", Model("narrow", kind="ephemeral")))
        machine.full_run()
        assert "main.m1" not in machine.world.contents()


@pytest.mark.parametrize("kind", ["view", "delta"])
def test_a_view_that_becomes_partitioned_keeps_the_days_that_it_showed(kind):
    with history(Model("star", kind=kind)) as machine:
        machine.edit(edit=("m0", Model("star", kind="daily")))
        machine.run_one_day("2026-01-02")
        assert machine.world.project.rows("m0", "id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("kind", ["snapshot", "merge"])
def test_a_row_that_a_parent_regains_in_the_same_run_is_not_at_stake(kind):
    graph = kept.Model("copy", kind=kind), kept.Model("shifted", "m0", kind="append")
    with history(*graph, machine=PromiseMachine) as machine:
        machine.purge("raw.a")  # so neither the parent nor its source has every row
        machine.delete_by_hand("m0")
        machine.edit("m1", "copy")
        machine.full_run()
        assert machine.world.project.rows("m1", "id, k") == [(1, 1), (2, 2), (3, 0), (4, 1)]


def test_a_row_that_a_parent_does_not_regain_after_all_stays_in_its_reader():
    graph = kept.Model("copy", kind="append"), kept.Model("shifted", "m0", kind="append")
    with history(*graph, machine=PromiseMachine) as machine:
        machine.purge("raw.a")
        machine.delete_by_hand("m0")
        machine.edit("m1", "copy")
        machine.full_run()
        assert machine.world.project.rows("m1", "id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("kind", ["late_append", "late_upsert"])
def test_a_new_row_reaches_the_older_ones_that_count_it(kind):
    graph = [Model("scalar", "raw.a", read, kind) for read in ("raw.a", "raw.b")]
    with history(*graph) as machine:
        machine.world.insert(["raw.a", "raw.b"], (5, 0, 0, "a"))
        machine.run_in_mode("gate_off")
        for name in ("m0", "m1"):
            assert machine.world.project.rows(name, "v") == [(5,)] * 5


def test_a_parent_that_no_longer_keeps_rows_cannot_vouch_for_purged_ones():
    graph = kept.Model(kind="append"), kept.Model("shifted", "m0", kind="append")
    with history(*graph, machine=PromiseMachine) as machine:
        machine.change_strategy("m0", "table")
        machine.full_run()
        machine.change_strategy("m1", "table")
        machine.purge("raw.a")
        assert list(machine.oracle.run(kept.Run())) == ["m1"]  # refused, with nothing written
        assert machine.world.project.rows("m0", "id") == [(1,), (2,), (3,), (4,)]


def test_the_first_row_of_a_due_day_is_not_at_stake_while_the_source_has_older_days():
    graph = (kept.Model(kind="daily", late_rows="ignore"),)
    with history(*graph, machine=PromiseMachine) as machine:
        for _ in range(2):
            machine.insert(1, 1)
        machine.full_run()
        machine._execute(
            "UPDATE raw.a SET ts = ts + INTERVAL 1 SECOND WHERE ts = "
            "(SELECT min(ts) FROM raw.a WHERE ts::DATE = (SELECT max(ts)::DATE FROM raw.a))"
        )
        machine.world.write_model("m0", replace(graph[0], shape="shifted"))
        assert machine.oracle.run(kept.Run()) is None  # it is not refused


def test_a_row_that_a_seed_drops_in_the_run_of_an_edit_stays_in_its_reader():
    graph = (kept.Model("without_k", kept.SEED, kind="append"),)
    with history(*graph, machine=PromiseMachine) as machine:
        before = machine.world.project.rows("m0")
        machine.edit_seed(3, drops_oldest=True)
        machine.edit("m0", "copy")
        machine.full_run()
        assert machine.world.project.rows("m0") == before


@pytest.mark.parametrize("column", ["k", "v"])
def test_a_correction_is_not_overlooked_because_an_impure_column_is_near(column):
    graph = Model("impure", kind="late_upsert"), Model("except", "raw.a", "m0", "late_upsert")
    with history(*graph) as machine:
        machine.update("raw.a", 1, (column, 2))
        machine.full_run()
        assert machine.world.project.rows("m0 WHERE id = 1", column) == [(2,)]


@pytest.mark.parametrize("shape", ["lookup", "filtered"], ids=["no edit", "edit"])
def test_a_keyless_row_with_an_aggregate_is_corrected_and_so_is_not_at_stake(shape):
    with history(kept.Model("lookup", kind="append"), machine=PromiseMachine) as machine:
        machine.correct("raw.a", 2, "k", 3)
        machine.edit("m0", shape)
        machine.full_run()
        assert machine.world.project.rows("m0 WHERE id = 2", "k") == [(3,)]


def test_a_skip_under_a_changed_view_keeps_the_record_of_built_partitions():
    graph = (
        Model("window", "raw.lens", "raw.b"),
        Model("pivot", "raw.b", "raw.lens", "upsert"),
        Model("except", "m1", "m0", "late_daily"),
    )
    with history(*graph) as machine:
        machine.redefine_view("filtered")
        machine.full_run()
        [(comment,)] = machine.world.project.sql(
            "SELECT comment FROM duckdb_tables() WHERE table_name = 'm2'"
        )
        assert "partitions=2026-01-01T00:00:00/2026-01-03T00:00:00 " in comment
