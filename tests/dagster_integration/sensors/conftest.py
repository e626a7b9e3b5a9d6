from tests.dagster_integration.assets.conftest import instance, shop

__all__ = ["instance", "shop"]
