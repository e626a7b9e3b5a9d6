"""Where a branch's tables can be: its schema in a DuckDB file, or in catalogs of a server."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from threading import Event

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.loaders.load import load_models
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import TableName
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.branches import Branch, branch_schema
from rocky_engine.state.leases import lease_names, open_to_write
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.store import read_store

# Told when another run holds the warehouse.
OnWait = Callable[[str], None]


@dataclass(frozen=True)
class BranchLocation:
    pipeline: Pipeline  # one that reaches it
    schemas: tuple[TableName, ...]  # each with an empty name for the table

    def reading(self, on_wait: OnWait) -> AbstractContextManager[Warehouse]:
        own = self.pipeline.adapter.databases[:1]
        return self.pipeline.adapter.open(read_only(own), on_wait)


def home_of(
    pipelines: Sequence[Pipeline], branch: Branch, state_path: StoreAddress
) -> BranchLocation:
    """Of pipelines that share a warehouse."""
    first = pipelines[0]
    catalogs = [first.adapter.namespace.catalog]
    if not first.adapter.can(Capability.DATABASE_FILES):
        for pipeline in (other for other in pipelines if other.models_dir.is_dir()):
            models = load_models(pipeline).models
            catalogs += (model.target.catalog for model in models if not model.is_ephemeral)
        with read_store(state_path) as store:
            catalogs += Ledger(store).branch_catalogs(branch.name, first.adapter.address)
    schemas = {
        TableName(catalog, branch_schema(branch.name), "") for catalog in catalogs if catalog
    }
    return BranchLocation(first, tuple(sorted(schemas)))


def homes_of(
    pipelines: Sequence[Pipeline], branch: Branch, state_path: StoreAddress
) -> list[BranchLocation]:
    """Files come in path order, which is the order in which runs take their locks."""
    storages = {pipeline.adapter.storage for pipeline in pipelines if pipeline.adapter.storage}
    return [
        home_of(
            [pipeline for pipeline in pipelines if pipeline.adapter.storage == storage],
            branch,
            state_path,
        )
        for storage in sorted(storages, key=lambda storage: (isinstance(storage, str), storage))
    ]


@contextmanager
def writing(
    homes: Collection[BranchLocation], state_path: StoreAddress, on_wait: OnWait, cancel: Event
) -> Iterator[list[tuple[BranchLocation, Warehouse]]]:
    """Lock them all. A file that does not exist is empty, and is not created."""
    opened = []
    held: set[str] = set()
    with ExitStack() as locks:
        for home in homes:
            pipeline = home.pipeline
            own = pipeline.adapter.databases[:1]
            if not (pipeline.adapter.database and pipeline.adapter.database.exists()):
                own = read_only(own)
            # Two servers whose catalogs share a name share its lock.
            new = [
                schema
                for schema in home.schemas
                if not lease_names(pipeline.adapter, [schema]) <= held
            ]
            held |= lease_names(pipeline.adapter, new)
            opening = open_to_write(pipeline.adapter, own, new, state_path, on_wait, cancel)
            opened.append((home, locks.enter_context(opening)))
        yield opened
