"""Locks that keep two runs from writing the same tables.

A warehouse that has no lock of its own gets leases: exclusive locks by name. They are kept where
the state store is, so everyone who shares the store shares them, in whichever namespace. A holder
that is killed frees them.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Protocol

from rocky_engine.adapters.adapter import Adapter
from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import Database
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.adapters.locks import is_locked, locked
from rocky_engine.errors import StateError, WarehouseError
from rocky_engine.hashing import digest
from rocky_engine.sql.names import TableName
from rocky_engine.state.address import NAMESPACES_FOLDER, StoreAddress

_POLL_SECONDS = 0.1
_WATCH_SECONDS = 1


class _Locks(Protocol):
    def take(self, name: str) -> bool:
        """Take the lock, or return False if another holds it."""

    def is_taken(self, name: str) -> bool: ...

    def are_ours(self) -> bool:
        """Return whether all the locks that were taken are still held."""

    def close(self) -> None: ...


class Lease:
    def __init__(self, locks: _Locks, names: list[str], cancel: threading.Event) -> None:
        self._locks = locks
        self._names = names
        self._cancel = cancel
        self._loss: str | None = None

    def require(self) -> None:
        """Ask whether the locks are still held, and raise if not. Any thread may call it."""
        if self._loss is None:
            try:
                if self._locks.are_ours():
                    return
                self._loss = "it is no longer held"
            except StateError as error:
                self._loss = error.message
        self._cancel.set()
        raise StateError(
            f"lost the lock on {', '.join(self._names)}: {self._loss}",
            hint="another run may be writing there now, so this one stopped; run it again",
        )


@contextmanager
def hold(
    address: StoreAddress,
    names: Iterable[str],
    timeout: float,
    on_wait: Callable[[str], None],
    cancel: threading.Event,
) -> Iterator[Lease]:
    """Wait up to `timeout` seconds for all the names. Losing one later sets `cancel`."""
    # One order for everyone, so that two runs cannot each hold what the other wants.
    ordered = sorted(set(names))
    with closing(_locks_of(address)) as locks:
        deadline, announced = time.monotonic() + timeout, False
        for name in ordered:
            while not locks.take(name):
                if cancel.is_set() or time.monotonic() >= deadline:
                    raise StateError(
                        f"{name} is locked by another run",
                        hint=f"try again when it ends, or raise `timeout_secs` ({timeout:g}) "
                        "under [adapter]",
                    )
                if not announced:
                    on_wait(f"waiting up to {timeout:g} s for another run to release {name}")
                    announced = True
                cancel.wait(_POLL_SECONDS)
        lease = Lease(locks, ordered, cancel)
        lease.require()
        with _watched(lease):
            yield lease


def is_held(address: StoreAddress, names: Iterable[str]) -> bool:
    """Return whether anyone holds one of these leases now."""
    with closing(_locks_of(address)) as locks:
        return any(map(locks.is_taken, names))


@contextmanager
def _watched(lease: Lease) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        try:
            while not done.wait(_WATCH_SECONDS):
                lease.require()
        except StateError:
            return  # the lease has set `cancel`, and tells the next who asks

    thread = threading.Thread(target=watch, name="rocky-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _locks_of(address: StoreAddress) -> _Locks:
    if isinstance(address, Path):
        return _FileLocks(address)
    from rocky_engine.state.postgres import AdvisoryLocks

    return AdvisoryLocks(address)


class _FileLocks:
    def __init__(self, store: Path) -> None:
        home = store.resolve().parent
        home = home.parent if home.name == NAMESPACES_FOLDER else home
        self._folder = home / ".rocky-state-locks"
        self._held = ExitStack()
        self._inodes: dict[Path, int] = {}

    def take(self, name: str) -> bool:
        subject = self._subject(name)
        file = subject.with_suffix(".lock")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # `locked` goes ahead without a lock where it may not write, and this must not.
            file.open("a").close()
            self._held.enter_context(locked([subject], 0, lambda _: None, threading.Event()))
            self._inodes[file] = file.stat().st_ino
        except WarehouseError:
            return False
        except OSError as error:
            raise StateError(
                f"cannot lock {name} in {self._folder}: {error.strerror}",
                hint="let this user write to the state store's folder",
            ) from None
        return True

    def is_taken(self, name: str) -> bool:
        return self._folder.is_dir() and is_locked(self._subject(name))

    def are_ours(self) -> bool:
        """Compare inodes, since another run can make and lock a new file once ours is deleted."""
        try:
            return all(file.stat().st_ino == inode for file, inode in self._inodes.items())
        except OSError:
            return False

    def close(self) -> None:
        self._held.close()

    def _subject(self, name: str) -> Path:
        return self._folder / digest(name)[:32]


def lease_names(adapter: Adapter, tables: Collection[TableName]) -> set[str]:
    """Return a lease name for each schema. It has no host, since a host may go by two names."""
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
    names, timeout = lease_names(adapter, tables), adapter.timeout
    with (
        hold(store, names, timeout, on_wait, cancel) as lease,
        adapter.open(databases, on_wait, cancel, lease.require) as warehouse,
    ):
        warehouse.end_stray_writes(tables)
        yield warehouse
        if cancel.is_set():
            lease.require()  # if losing it is what cancelled the work, say so


def is_being_written(
    adapter: Adapter, databases: list[Database], tables: Collection[TableName], store: StoreAddress
) -> bool:
    """Whether a run holds the lock that `open_to_write` would take."""
    if adapter.can(Capability.EXCLUSIVE_ACCESS):
        return any(file.writable and file.path and is_locked(file.path) for file in databases)
    return is_held(store, lease_names(adapter, tables))
