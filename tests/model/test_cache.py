"""The cache of analyses changes no result, whatever state it is in."""

import pytest

from rocky_engine.compiler import cache
from rocky_engine.loaders.load import compile_pipeline
from rocky_engine.loaders.project import load_project
from rocky_engine.sql import analysis
from tests.test_tpch import QUERIES


@pytest.fixture
def shop(shop):
    shop.configure('[run]\nskip_unchanged = true\nskip_evidence = "content"')
    shop.model("total", "SELECT sum(amount) AS amount FROM raw.orders")
    shop.run()
    return shop


def cache_file(shop):
    [path] = shop.root.glob(".rocky/cache/analyses-*.json")
    return path


def compiled(shop):
    return compile_pipeline(load_project(shop.root).pipeline(), {}).models


def test_a_warm_compilation_parses_nothing_and_gives_the_same_graph(shop, monkeypatch):
    for name, sql in QUERIES.items():
        shop.model(name, sql)
    shop.model("odd", "SELECT * EXCLUDE (é), random(), @var(n, 1) FROM 'a.csv', total LIMIT 1")
    cold = compiled(shop)
    monkeypatch.delattr(analysis, "parse_tree")
    assert compiled(shop) == cold


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff" * 100,
        # Still valid JSON, and a wrong skip if it were believed.
        lambda data: data.replace(b'["amount",', b'["id",'),
    ],
)
def test_a_damaged_cache_is_not_believed(shop, damage):
    path = cache_file(shop)
    damaged = damage(path.read_bytes())
    assert damaged != path.read_bytes()
    path.write_bytes(damaged)
    assert shop.run().skipped == {"total"}
    path.write_bytes(damaged)
    shop.sql("UPDATE raw.orders SET amount = 1")
    shop.run()
    assert shop.rows("total") == [(2,)]


def test_the_cache_of_another_version_is_replaced(shop, monkeypatch):
    before = cache_file(shop).read_bytes()
    monkeypatch.setattr(cache, "_analyzer", lambda dialect: "another")
    assert shop.run().skipped == {"total"}
    assert cache_file(shop).read_bytes() != before


def test_a_cache_that_cannot_be_written_is_done_without(shop):
    path = cache_file(shop)
    path.unlink()
    path.mkdir()
    shop.model("total", "SELECT max(amount) AS amount FROM raw.orders")
    assert "warning" not in shop.run().stderr
    assert shop.rows("total") == [(20,)]
    assert list(path.parent.glob("analyses-*")) == [path]


def test_a_dry_run_leaves_the_cache_alone(shop):
    cache_file(shop).unlink()
    shop.run("--dry-run")
    assert not list(shop.root.glob(".rocky/cache/analyses-*.json"))
