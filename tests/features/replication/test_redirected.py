"""`--all` outside production: the models read the copies that the run makes."""

from tests.features.replication.conftest import COPY, SOURCE, THIRD


def test_the_models_and_their_checks_read_the_runs_own_copies(bronze):
    check = (
        f'[[tests]]\ntype = "relationships"\ncolumn = "id"\nto_table = "{COPY}"\nto_column = "id"'
    )
    bronze.model("newest", f"SELECT max({COPY}.id) AS id FROM {COPY}", check)
    bronze.run("--all")
    bronze.sql(THIRD)
    bronze.run("--all", "--target", "dev")
    assert (bronze.rows("dev_main.newest"), bronze.rows("newest")) == ([(3,)], [(2,)])

    bronze.sql(f"UPDATE {SOURCE} SET id = 4 WHERE id = 3")
    bronze.model("newest", f"SELECT error('no') AS id FROM {COPY}")
    assert bronze.command("run", "--all", "--shadow").code == 2
    bronze.model("newest", f"SELECT max(id) AS id FROM {COPY}")
    bronze.run("--resume-latest")
    assert bronze.rows("newest_rocky_shadow") == [(4,)]

    bronze.sql(f"CREATE VIEW shown AS FROM {COPY}")
    bronze.model("newest", "SELECT max(id) AS id FROM shown")
    answer = bronze.command("run", "--all", "--target", "dev")
    assert answer.code and f"would read production's {COPY}" in answer.stderr
