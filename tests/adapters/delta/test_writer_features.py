"""A rule that another program has put on a Delta table is never written past."""

import pytest
from deltalake import DeltaTable

from tests.adapters.delta.support import delta_rows, files_in

RULES = {
    "the constraint positive": lambda alter: alter.add_constraint({"positive": "amount > 0"}),
    "delta.appendOnly": lambda alter: alter.set_table_properties({"delta.appendOnly": "true"}),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_write_is_refused(shop, rule):
    shop.run()
    folder = shop.root / "lake/orders"
    RULES[rule](DeltaTable(folder).alter)
    before = files_in(folder)
    shop.sql("UPDATE raw.orders SET amount = -1")

    answer = shop.command("run")

    assert answer.code == 1 and rule in answer.stderr
    assert files_in(folder) == before


def test_a_constraint_that_was_dropped_stops_nothing(shop):
    shop.run()
    folder = shop.root / "lake/orders"
    DeltaTable(folder).alter.add_constraint({"positive": "amount > 0"})
    DeltaTable(folder).alter.drop_constraint("positive")
    shop.sql("UPDATE raw.orders SET amount = -1")
    shop.run()
    assert delta_rows(folder, "amount") == [(-1,), (-1,)]
