import pytest

from rocky_engine.loaders.dbt import process
from tests.dbt.harness import DbtSandbox, call_here
from tests.harness import ORDERS


@pytest.fixture
def apart(tmp_path):
    """A dbt project whose source raw.orders has two rows. dbt gets a process of its own."""
    project = DbtSandbox(tmp_path / "shop")
    project.sql(ORDERS)
    return project


@pytest.fixture
def shop(apart, monkeypatch):
    """The same, with dbt in the tests' process."""
    monkeypatch.setattr(process, "call", call_here)
    return apart
