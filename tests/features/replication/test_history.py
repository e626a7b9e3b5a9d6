"""How `rocky history` shows a replication run that has not ended."""

from rocky_engine.state.store import open_store
from rocky_engine.state.tables import runs


def test_a_copy_that_never_ended_is_a_checkpoint_with_its_number_of_tables(bronze):
    bronze.model("total", "SELECT count(*) FROM st_amy_eu.orders")
    bronze.run("--filter", "tenant=amy", "--all")
    with open_store(bronze.state) as store, store.transaction() as connection:
        connection.execute(runs.update().values(status=None, finished_at=None))

    models, copies = bronze.command("history").json["unrecorded_runs"]

    assert (copies["evidence"], copies["total_tables"]) == ("checkpoint", 2)
    assert (models["evidence"], "total_tables" in models) == ("run_started", False)
