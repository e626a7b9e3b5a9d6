"""`RockyComponent`, loaded from a `defs.yaml` as Dagster loads it."""

import importlib
import sys

import dagster as dg
import pytest

from tests.dagster_integration.assets.support import decisions, key, materialize

YAML = """
type: rocky_dagster.RockyComponent
attributes:
  project: {project}
  target: dev
  options:
    {option}: true
"""
PYTHON = """
import dagster as dg

@dg.asset(key=["shop", "raw", "orders"])
def raw_orders(): ...
"""


@pytest.fixture
def load(shop, tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("location")
    folder = root / "shop_defs" / "analytics"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder.parent / "raw.py").write_text(PYTHON)
    (folder / "project").symlink_to(shop.root)
    monkeypatch.syspath_prepend(root)

    def load(option):
        (folder / "defs.yaml").write_text(YAML.format(project="project", option=option))
        module = importlib.import_module("shop_defs")
        return dg.ComponentTree.from_module(module, root).build_defs()

    yield load
    for name in [name for name in sys.modules if name.startswith("shop_defs")]:
        del sys.modules[name]


def test_a_defs_yaml_builds_the_project_below_another_files_asset(shop, instance, load):
    defs = load("force_rebuild")
    assert defs.resolve_asset_graph().get(key("orders", "raw")).is_materializable
    for _ in range(2):
        assert decisions(materialize(defs, instance)) == {"orders": "build", "report": "build"}
    assert shop.rows("dev_main.report") == [(30,)]


def test_an_unknown_option_is_named(load):
    with pytest.raises(Exception) as raised:
        load("force_rebuilt")
    assert "no option force_rebuilt" in f"{raised.value} {raised.value.__cause__}"
