import duckdb
import pytest

from rocky_engine.adapters.duckdb.session import DuckDBSession
from tests.adapters.delta.support import on_delta
from tests.harness import ORDERS, Sandbox


@pytest.fixture
def shop(tmp_path):
    """`orders` is on Delta, and `total` reads it. Nothing is built yet."""
    project = Sandbox(tmp_path / "shop")
    project.sql(ORDERS)
    project.model("orders", "SELECT * FROM raw.orders", on_delta("lake/orders", ["customer"]))
    project.model("total", "SELECT sum(amount) AS total FROM orders")
    return project


@pytest.fixture
def session():
    with duckdb.connect() as connection:
        yield DuckDBSession(connection)
