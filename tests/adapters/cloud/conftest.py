import socket
from importlib import import_module

import pytest

from tests.adapters.cloud.sites import sites_of

SITES = {"databricks": "DatabricksSite", "snowflake": "SnowflakeSite", "bigquery": "BigQuerySite"}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"a driver tried to reach {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture(params=SITES)
def site(request, tmp_path):
    """A project with no models, whose warehouse holds two rows in raw.orders."""
    kind = getattr(import_module(f"tests.adapters.cloud.{request.param}"), SITES[request.param])
    with sites_of(kind) as new:
        site = new(tmp_path / "shop")
        site.load_orders()
        yield site
