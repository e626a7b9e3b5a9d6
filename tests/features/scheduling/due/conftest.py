from tests.dagster_integration.assets.conftest import stored_instance as instance

__all__ = ["instance"]
