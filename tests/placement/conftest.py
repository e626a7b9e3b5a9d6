import pytest

from tests.harness import ORDERS, Sandbox

DEV_TARGET = '[targets.dev]\nschema = "dev_{schema}"\n'


def add_models(project, schema):
    project.model("orders", "SELECT id, amount FROM raw.orders", schema=schema)
    project.model("report", "SELECT sum(amount) AS total FROM orders", schema=schema)


@pytest.fixture
def prod(shop):
    """Production has been built. Its source has changed since, so a rebuild would show."""
    shop.configure(DEV_TARGET)
    add_models(shop, "prod")
    shop.run()
    shop.sql("UPDATE raw.orders SET amount = 1")
    return shop


@pytest.fixture
def laptop(prod, tmp_path):
    """Another checkout, with its own file of the same catalog name and a namesake table in it."""
    dev = Sandbox(tmp_path / "laptop")
    dev.sql(ORDERS + "CREATE SCHEMA prod; CREATE TABLE prod.orders AS SELECT 0 AS id, -1 AS amount")
    add_models(dev, "mine")
    return dev
