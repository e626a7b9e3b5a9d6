from functools import cache

import dagster as dg
import pytest

_shared_instance = cache(dg.DagsterInstance.ephemeral)


@pytest.fixture
def instance():
    """In memory, and empty. Wiping one takes a fraction of the time that making one does."""
    _shared_instance().wipe()
    return _shared_instance()


@pytest.fixture
def stored_instance(tmp_path):
    """One that another process can open. Its events take three times as long."""
    home = tmp_path / "dagster_home"
    home.mkdir()
    overrides = {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(home), overrides=overrides) as instance:
        yield instance


@pytest.fixture
def shop(shop):
    shop.configure("""
        [run]
        skip_evidence = "content"
        skip_unchanged = true

        [targets.dev]
        schema = "dev_{schema}"
    """)
    shop.model("orders", "SELECT id, amount FROM raw.orders", '[tags]\nlayer = "core"')
    shop.model("report", "SELECT sum(amount) AS total FROM orders")
    return shop
