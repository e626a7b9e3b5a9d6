import pytest

from tests.features.replication.conftest import COPY, SOURCE, THIRD


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ('strategy = "incremental"', "synced TYPE TIMESTAMPTZ"),
        ('strategy = "merge"\nmerge_keys = ["id"]', "id TYPE DECIMAL(10, 2)"),
    ],
)
def test_a_retyped_key_is_no_lost_row(bronze, keys, change):
    bronze.configure(keys=keys)
    bronze.run()
    bronze.sql(f"{THIRD}; ALTER TABLE {SOURCE} ALTER {change}")
    bronze.run()
    assert bronze.rows(COPY, "amount") == [(10,), (20,), (30,)]


def test_the_hint_gives_up_a_copys_purged_rows(bronze):
    bronze.configure(keys='strategy = "incremental"')
    bronze.run()
    bronze.sql(f"DELETE FROM {SOURCE} WHERE id = 1")
    bronze.configure(keys='strategy = "full_refresh"')
    bronze.run(*bronze.refused("run").rpartition(" run ")[2].split())
    assert bronze.rows(COPY, "id") == [(2,)]
