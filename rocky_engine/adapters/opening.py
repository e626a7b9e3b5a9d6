"""Opens the warehouse that a pipeline's adapter names."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from threading import Event

from rocky_engine.adapters.duckdb.adapter import DuckDBWarehouse
from rocky_engine.adapters.duckdb.connection import Database, connect
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.errors import ProjectError
from rocky_engine.loaders.pipeline import Pipeline


@contextmanager
def open_warehouse(
    pipeline: Pipeline,
    databases: list[Database],
    on_wait: Callable[[str], None],
    cancel: Event | None = None,
    before_write: Callable[[], None] = lambda: None,
) -> Iterator[Warehouse]:
    """DuckDB's files are locked while they are open. On a server, `before_write` guards them."""
    if pipeline.adapter.is_local:
        with connect(pipeline, databases, on_wait, cancel) as connection:
            yield DuckDBWarehouse(connection, databases, pipeline.project)
        return
    kind = pipeline.adapter.type
    try:
        adapter = import_module(f"rocky_engine.adapters.{kind}.adapter")
    except ModuleNotFoundError as error:
        raise ProjectError(
            f"the {kind} adapter needs {error.name}, which is not installed",
            hint=f"run: pip install 'rocky-dagster[{kind}]'",
        ) from None
    pipeline.adapter.require_login()
    with closing(adapter.WAREHOUSE(pipeline, before_write)) as warehouse:
        yield warehouse
