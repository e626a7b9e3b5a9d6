"""Histories that once went wrong. The machine's rules compare every table with the reference."""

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
