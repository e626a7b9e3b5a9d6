from tests.dagster_assets.conftest import instance

__all__ = ["instance"]
