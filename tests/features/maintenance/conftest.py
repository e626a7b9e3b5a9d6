from tests.dagster_integration.assets.conftest import instance

__all__ = ["instance"]
