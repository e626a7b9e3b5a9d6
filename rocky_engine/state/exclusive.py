"""Opens a warehouse so that no other run writes the same tables."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from threading import Event

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import Database
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.sql.names import TableName
from rocky_engine.state.address import StoreAddress


def lease_names(adapter: Adapter, tables: Collection[TableName]) -> set[str]:
    """One for each schema, and without the host, which two machines may call by two names."""
    return {f"{adapter.type} {'.'.join(table.key[:2])}" for table in tables}


@contextmanager
def open_to_write(
    adapter: Adapter,
    databases: list[Database],
    tables: Collection[TableName],
    store: StoreAddress,
    on_wait: Callable[[str], None],
    cancel: Event,
) -> Iterator[Warehouse]:
    """Unless opening the warehouse keeps other writers out, the state store holds a lock."""
    if adapter.can(Capability.EXCLUSIVE_ACCESS):
        adapter.require_storage(databases)
        with adapter.open(databases, on_wait, cancel) as warehouse:
            yield warehouse
        return
    from rocky_engine.state.leases import hold

    names, timeout = lease_names(adapter, tables), adapter.timeout
    with (
        hold(store, names, timeout, on_wait, cancel) as lease,
        adapter.open(databases, on_wait, cancel, lease.require) as warehouse,
    ):
        warehouse.end_stray_writes(tables)
        yield warehouse
        if cancel.is_set():
            lease.require()  # if losing it is what cancelled the work, say so
