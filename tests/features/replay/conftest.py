import pytest

from tests.features.replay.support import CONTENT


@pytest.fixture
def shop(shop):
    shop.configure(CONTENT)
    return shop


@pytest.fixture
def chain(shop):
    """raw.orders -> staged -> totals, built once."""
    shop.model("staged", "SELECT id, customer, amount FROM raw.orders")
    shop.model("totals", "SELECT customer, sum(amount) AS total FROM staged GROUP BY ALL")
    shop.run()
    return shop
