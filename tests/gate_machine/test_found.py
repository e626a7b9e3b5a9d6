"""Histories that once went wrong. The machine's rules compare every table with the reference."""

from tests.gate_machine.plans import Model
from tests.gate_machine.replay import history
from tests.gate_machine.shapes import FILES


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
