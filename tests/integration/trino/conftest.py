import pytest

from tests.adapters.suite.conftest import site
from tests.integration.trino_site import sites

__all__ = ["site"]


@pytest.fixture(scope="session")
def new_site(tmp_path_factory):
    with sites(tmp_path_factory.mktemp("trino")) as new:
        yield new
