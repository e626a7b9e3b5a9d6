"""Finds production's table for each node that a deferred run of dbt leaves out."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import Database, unused_catalog
from rocky_engine.errors import RunRefused
from rocky_engine.model.graph import Graph
from rocky_engine.placement.defer import Deferral, DeferredTable, production_schemas
from rocky_engine.placement.destination import Destination
from rocky_engine.placement.production import ProductionState
from rocky_engine.run.options import RunOptions
from rocky_engine.sql.names import TableName, fold
from rocky_engine.state.ledger import LedgerEntry
from rocky_engine.wording import DEFER_DATABASE, TARGET


def defer(
    graph: Graph,
    selected: Collection[str],
    read: Iterable[tuple[str, str]],
    destination: Destination,
    options: RunOptions,
    production: ProductionState | None,
) -> Deferral:
    """`read` pairs each node that a selected node or test refers to with that reader's name."""
    deferral = Deferral()
    for name, reader in read:
        if name in selected or name in options.built_elsewhere or name in deferral.tables:
            continue
        table, entry, file = graph.models[name].spec.target, None, options.defer_database
        if production is None:
            table = replace(table, schema=options.defer_to or table.schema)
        else:
            entry = production.require(name, reader)
            deferral.warnings += filter(None, [production.staleness(entry)])
            table = entry.table
            if graph.manifest.adapter.can(Capability.DATABASE_FILES):
                file = file or Path(entry.execution.warehouse)
        deferral.tables[name] = (
            _in_file(table, file, entry, destination, deferral, reader)
            if file
            else DeferredTable(table, None, entry)
        )
    # The configured schemas are this target's own, so only a record says which are production's.
    store = options.defer_to_state or options.state_path
    known = replace(options, defer_to_state=store) if production and production.schemas() else None
    schemas = (
        production_schemas(graph, destination, known or options, production)
        if known or options.defer_to
        else frozenset()
    )
    for table in (destination.tables[name] for name in selected):
        if table.key[:2] in schemas:
            raise RunRefused(
                f"this deferred run would write {table}, in a schema of production's",
                hint="pass "
                + TARGET
                + " with an output of the profile that has a schema of its own",
            )
    return deferral


def _in_file(
    table: TableName,
    file: Path,
    entry: LedgerEntry | None,
    destination: Destination,
    deferral: Deferral,
    reader: str,
) -> DeferredTable:
    """Return the table in this file, which is attached under its own name where that is free.

    dbt's views name their tables in full, so under another name they would read namesakes.
    """
    if not file.is_file():
        raise RunRefused(
            f"it reads {table.short} from the database {file}, and there is no such file",
            hint="name production's database or a copy with " + DEFER_DATABASE,
            model=reader,
        )
    file, known = file.resolve(), [*destination.databases, *deferral.databases]
    database = next((other for other in known if other.path == file), None)
    if database is None:
        database = Database(unused_catalog(table.catalog, "deferred", known), file, writable=False)
        deferral.databases.append(database)
    is_extra = database in deferral.databases
    is_table = entry and entry.execution.row_count is not None
    if is_extra and fold(database.catalog) != fold(table.catalog) and not is_table:
        raise RunRefused(
            f"it reads {table.short} from {file}, whose catalog has the same name as this "
            "target's, so a view there would show this target's tables",
            hint="give this target's file another name in profiles.yml, or select that model too",
            model=reader,
        )
    return DeferredTable(
        replace(table, catalog=database.catalog), file if is_extra else None, entry
    )
