"""A developer's deployment leaves production alone."""

import dagster as dg
import pytest

from rocky_dagster import RockyProject, RockyResource
from tests.dagster_integration.assets.support import definitions, materialize
from tests.harness import THIRD_ORDER


def test_connect_reads_production_and_writes_it_only_when_told_to(shop):
    rocky = RockyResource(project=RockyProject(shop.root, target="dev"))
    with pytest.raises(dg.Failure, match="write_production=True"), rocky.connect() as connection:
        assert connection.execute("SELECT count(*) FROM raw.orders").fetchall() == [(2,)]
        connection.execute(THIRD_ORDER)
    assert shop.rows("raw.orders", "id") == [(1,), (2,)]
    with rocky.connect(write_production=True) as connection:
        connection.execute(THIRD_ORDER)
    assert shop.rows("raw.orders", "id") == [(1,), (2,), (3,)]


def test_connect_writes_a_targets_own_file(shop):
    shop.configure('[targets.dev]\npath = "mine.duckdb"')
    rocky = RockyResource(project=RockyProject(shop.root, target="dev"))
    with rocky.connect() as connection:
        connection.execute("CREATE TABLE mine.scores AS FROM raw.orders")
    with rocky.connect() as connection:
        assert connection.execute("SELECT count(*) FROM mine.scores").fetchall() == [(2,)]


@pytest.mark.parametrize("config", [{"defer": True}, {"defer_to": "elsewhere"}])
def test_defer_on_a_production_project_is_refused(shop, instance, config):
    before = shop.tables()
    with pytest.raises(dg.Failure, match="`defer` is for development"):
        materialize(definitions(shop), instance, config=config)
    assert shop.tables() == before
