import dagster as dg
import pytest

from tests.dagster_assets.conftest import shop

__all__ = ["shop"]


@pytest.fixture
def instance():
    """The same storage as on disk, in memory: these tests write many events."""
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance
