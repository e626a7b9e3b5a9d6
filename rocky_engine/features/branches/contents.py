"""What a branch holds. The warehouse says which tables; the ledger says how they were built."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rocky_engine.adapters.facts import Relation
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.features.branches.homes import BranchLocation, OnWait, home_of
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import TableName
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.branches import Branch, branch_schema, find_branch, list_branches
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import ModelStatus, RunStatus
from rocky_engine.state.store import StoreAbsent, read_store


@dataclass(frozen=True)
class BranchTable:
    table: TableName
    relation: Relation
    build: LedgerEntry | None  # None if no run in this store left it

    @property
    def model(self) -> str | None:
        stamp = self.relation.stamp
        if stamp and stamp.seed:
            # Without a build in a branch, it is a seed whose configured target lies there.
            build = self.build
            return build.execution.model_name if build and build.run.branch else None
        return stamp.model if stamp else None

    def is_model_of(self, pipeline: Pipeline) -> bool:
        """Pipelines that share a warehouse share the branch's schema."""
        others = pipeline.project.pipelines.keys() - {pipeline.name}
        return self.model is not None and not (self.build and self.build.run.pipeline in others)


@dataclass(frozen=True)
class Preview:
    """One pipeline's part of a branch."""

    branch: Branch
    tables: dict[str, BranchTable]  # by model
    run_id: str | None
    warnings: tuple[str, ...]

    @property
    def reads_another_file(self) -> bool:
        builds = (table.build.execution for table in self.tables.values() if table.build)
        return any(read.database for build in builds for read in build.deferred)


def known_branches(state_path: StoreAddress) -> list[Branch]:
    with suppress(StoreAbsent), read_store(state_path) as store:
        return list_branches(store)
    return []


def require_branch(state_path: StoreAddress, name: str) -> Branch:
    branch_schema(name)
    return find_branch(known_branches(state_path), name)


@contextmanager
def read_ledger(state_path: StoreAddress) -> Iterator[Ledger]:
    with read_store(state_path) as store:
        yield Ledger(store)


def tables_in(warehouse: Warehouse, home: BranchLocation, ledger: Ledger) -> list[BranchTable]:
    relations = warehouse.catalog().relations
    # A server's schema is read when a name in it is asked for. Its catalog may be gone.
    for schema in home.schemas:
        relations.get(schema)
    schemas = {schema.key[:2] for schema in home.schemas}
    return [
        BranchTable(
            table, relation, ledger.build(relation.stamp.build_id) if relation.stamp else None
        )
        for table, relation in sorted(relations.items())
        if table.key[:2] in schemas
    ]


def read_preview(
    pipeline: Pipeline, state_path: StoreAddress, name: str, on_wait: OnWait
) -> Preview:
    branch = require_branch(state_path, name)
    home = home_of([pipeline], branch, state_path)
    with home.reading(on_wait) as warehouse, read_ledger(state_path) as ledger:
        found = tables_in(warehouse, home, ledger)
        run = ledger.last_branch_run(branch, pipeline.name)
        executions = ledger.executions_of(run.run_id) if run else []
    warnings = []
    if run is None:
        warnings.append("nothing has run in this branch; `rocky preview create` fills it")
    elif run.status is not RunStatus.SUCCESS:
        failed = [
            execution.model_name
            for execution in executions
            if execution.status is ModelStatus.FAILED
        ]
        cause = f" ({', '.join(failed)} failed)" if failed else ""
        warnings.append(
            f"the branch's last run, {run.run_id}, did not succeed{cause}, so models may be "
            "missing here"
        )
    # After a change of `target.table`, `run --branch` leaves two tables of one model.
    found.sort(key=lambda table: table.build.run.run_id if table.build else "")
    tables = {table.model: table for table in found if table.model and table.is_model_of(pipeline)}
    return Preview(
        branch, dict(sorted(tables.items())), run.run_id if run else None, tuple(warnings)
    )
