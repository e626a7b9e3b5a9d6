from tests.dagster_assets.conftest import stored_instance as instance

__all__ = ["instance"]
