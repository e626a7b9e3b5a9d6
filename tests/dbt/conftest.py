import pytest

from rocky_engine.loaders.dbt import process
from tests.dbt.harness import DbtSandbox, call_here
from tests.dbt.twins import Twins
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


@pytest.fixture
def twins(tmp_path, monkeypatch):
    """Two copies of `shop`, of which plain dbt builds the second."""
    monkeypatch.setattr(process, "call", call_here)
    copies = Twins(tmp_path)
    copies.sql(ORDERS)
    return copies


@pytest.fixture(autouse=True, scope="session")
def _dbt_starts_quickly():
    """Have dbt parse its macros once, and not walk the stack for the source of each flag.

    That walk looks through every loaded module, and takes seconds once all the tests are loaded.
    """
    from dbt_common.behavior_flags import BehaviorFlagRendered
    from dbt_common.tests import enable_test_caching

    enable_test_caching()
    BehaviorFlagRendered._default_source = staticmethod(lambda: "dbt")
