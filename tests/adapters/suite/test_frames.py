"""Python assets read and write tables, and send their own SQL, on every warehouse."""

from datetime import UTC, date, datetime
from decimal import Decimal

import dagster as dg
import polars as pl
import pytest

from rocky_dagster import RockyProject, RockyResource, rocky_definitions
from rocky_engine.adapters.capabilities import Capability
from tests.dagster_integration.assets.support import QUIET

VALUES = {
    "id": [1, 2],
    "name": ["it's \\ å", None],
    "price": [Decimal("1.25"), None],
    "share": [0.1, float("inf")],
    "is_new": [True, None],
    "born": [date(2026, 1, 1), date(2026, 1, 2)],
    "seen": [datetime(2026, 1, 1, 1, 2, 3, 456789), None],
    "paid": [datetime(2026, 1, 1, 1, 2, 3, tzinfo=UTC), None],
}


def run(site, values, target=None, partition_key=None, **settings):
    """Write the values as a source, and return what a model over that gives back."""
    seen, project = [], RockyProject(site.root, target=target)
    [source] = project._specs(None).sources(["copied"])

    @dg.asset(key=source.key, **settings)
    def things():
        return pl.DataFrame(values)

    @dg.asset(ins={"rows": dg.AssetIn(project._specs(None).key("copied"))})
    def reader(rows: pl.DataFrame) -> None:
        seen.append(rows.rename(str.lower).sort("id").to_dict(as_series=False))

    job = rocky_definitions(
        project, assets=[things, reader]
    ).resolve_implicit_global_asset_job_def()
    job.execute_in_process(QUIET, partition_key=partition_key)
    return seen[0]


def test_a_frame_comes_back_as_it_went(site):
    site.model("copied", "SELECT * FROM raw.things")
    assert run(site, VALUES) == VALUES
    assert run(site, {"id": [3]}) == {"id": [3]}
    assert run(site, {"id": [4]}, target="dev") == {"id": [4]}
    assert site.rows("raw.things") == [(3,)]
    assert not [name for name in site.tables() if "rocky_stage" in name]


def test_a_partition_of_a_frame_replaces_only_itself(site):
    site.model("copied", "SELECT id FROM raw.things")
    days = dg.DailyPartitionsDefinition("2026-01-01")
    for number, day in enumerate((1, 2, 1)):
        values, key = {"id": [number], "born": [date(2026, 1, day)]}, f"2026-01-0{day}"
        metadata = {"partition_expr": "born"}
        found = run(site, values, partition_key=key, partitions_def=days, metadata=metadata)
    assert found == {"id": [1, 2]}


def test_a_connection_writes_production_only_if_it_may(site):
    site.model("m", "SELECT id FROM raw.orders")
    delete = "DELETE FROM raw.orders WHERE id = {}"
    with RockyResource(project=site.root).connect() as connection:
        connection.execute(delete.format(1))
    development = RockyResource(project=RockyProject(site.root, target="dev"))
    with development.connect() as connection:
        assert connection.execute("/* all */ SELECT id FROM raw.orders;").fetchall() == [(2,)]
    for write in (delete.format(2), f"SELECT 1; {delete.format(2)}"):
        with pytest.raises(dg.Failure, match="may only"), development.connect() as connection:
            connection.execute(write)
    assert site.rows("raw.orders", "id") == [(2,)]
    if not site.can(Capability.DATABASE_FILES):
        with pytest.raises(dg.Failure, match="may only"), development.connect() as connection:
            assert connection.driver
        with development.connect(write_production=True) as connection:
            assert connection.driver
    with development.connect(write_production=True) as connection:
        connection.execute(delete.format(2))
    assert site.rows("raw.orders") == []


def test_a_column_without_values_takes_the_type_of_the_first_ones(site):
    site.model("copied", "SELECT id, n FROM raw.things")
    days = dg.DailyPartitionsDefinition("2026-01-01")
    settings = {"partitions_def": days, "metadata": {"partition_expr": "born"}}
    for day, n in ((1, None), (2, 5)):
        values = {"id": [day], "born": [date(2026, 1, day)], "n": [n]}
        found = run(site, values, partition_key=f"2026-01-0{day}", **settings)
    assert found == {"id": [1, 2], "n": [None, 5]}
