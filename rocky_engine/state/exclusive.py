"""Opens a warehouse so that no other run writes the same tables."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from threading import Event

from rocky_engine.adapters.duckdb.connection import Database, require_a_file
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.adapters.opening import open_warehouse
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import TableName
from rocky_engine.state.address import StoreAddress


def lease_names(pipeline: Pipeline, tables: Collection[TableName]) -> set[str]:
    """One for each schema, and without the host, which two machines may call by two names."""
    return {f"{pipeline.adapter.type} {'.'.join(table.key[:2])}" for table in tables}


@contextmanager
def open_to_write(
    pipeline: Pipeline,
    databases: list[Database],
    tables: Collection[TableName],
    store: StoreAddress,
    on_wait: Callable[[str], None],
    cancel: Event,
) -> Iterator[Warehouse]:
    """A DuckDB file has a lock of its own. For a server, the state store holds one."""
    if pipeline.adapter.is_local:
        require_a_file(pipeline, databases)
        with open_warehouse(pipeline, databases, on_wait, cancel) as warehouse:
            yield warehouse
        return
    from rocky_engine.state.leases import hold

    names, timeout = lease_names(pipeline, tables), pipeline.adapter.timeout
    with (
        hold(store, names, timeout, on_wait, cancel) as lease,
        open_warehouse(pipeline, databases, on_wait, cancel, lease.require) as warehouse,
    ):
        warehouse.end_stray_writes(tables)
        yield warehouse
        if cancel.is_set():
            lease.require()  # if losing it is what cancelled the work, say so
