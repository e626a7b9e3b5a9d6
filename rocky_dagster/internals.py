"""All that this package uses of Dagster beyond its public API."""

import os

from dagster._core.definitions.assets.graph.asset_graph import AssetGraph as AssetGraph

_RELOAD_SECONDS = 600


def is_dagster_dev() -> bool:
    """That command sets the variable, and every process that it starts inherits it."""
    return bool(os.getenv("DAGSTER_IS_DEV_CLI"))


def reload_code(socket: str) -> str | None:
    """Have a code server's proxy load the definitions anew. Return what kept it from trying.

    The web server and the daemon notice by themselves.
    """
    from dagster._core.errors import DagsterUserCodeUnreachableError
    from dagster._grpc.client import DagsterGrpcClient

    try:
        DagsterGrpcClient(socket=socket).reload_code(timeout=_RELOAD_SECONDS)
    except DagsterUserCodeUnreachableError as error:
        return str(error)
    return None
