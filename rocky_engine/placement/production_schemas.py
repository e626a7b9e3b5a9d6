"""The rule that a deferred run never writes a schema of production's."""

from dataclasses import replace
from pathlib import Path

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.errors import RunRefused
from rocky_engine.model.graph import Graph
from rocky_engine.placement.destination import DEV, Destination, Schema, choose_destination
from rocky_engine.placement.options import PlacementOptions
from rocky_engine.placement.production import ProductionState
from rocky_engine.sql.names import TableName, fold
from rocky_engine.state.records import RunScope


def deferred_destination(
    graph: Graph,
    selected: tuple[str, ...],
    options: PlacementOptions,
    state: ProductionState | None,
) -> Destination:
    """Where the run was told to write, or the target `dev` if that is among production's tables."""
    destination = choose_destination(graph, options)
    schemas = _production_schemas(graph, destination, options, state)
    if options.defer_to:
        # Production's seeds are not in that schema, but where they are configured.
        schemas |= {graph.models[n].spec.target.key[:2] for n in graph.seeds if n in selected}
    # A run that selects nothing still aligns masked views, and is recorded in its scope.
    table = _first_in(schemas, destination, selected or graph.stored)
    if table and destination.scope is RunScope.PRODUCTION:
        in_dev = deferred_destination(graph, selected, replace(options, target=DEV), state)
        return replace(in_dev, instead_of=table.schema)
    # The names of a shadow run are its own, even where they lie beside production's.
    if table and selected and destination.scope is not RunScope.SHADOW:
        raise RunRefused(
            f"this deferred {destination.scope} run would write {table}, in a schema of "
            "production's",
            hint='redirect to schemas of its own, as schema = "dev_{schema}" does, or defer to '
            "another schema",
        )
    return replace(destination, production_schemas=schemas)


def _first_in(
    schemas: frozenset[Schema], destination: Destination, names: tuple[str, ...]
) -> TableName | None:
    kinds = (destination.tables, destination.masked_views)
    written = (kind[name] for kind in kinds for name in names if name in kind)
    return next((table for table in written if table.key[:2] in schemas), None)


def _production_schemas(
    graph: Graph, destination: Destination, options: PlacementOptions, state: ProductionState | None
) -> frozenset[Schema]:
    if options.defer_to:
        return frozenset((table.key[0], fold(options.defer_to)) for table in graph.owners)
    recorded = state.schemas() if state and options.defer_to_state else []
    if not recorded:
        # Nothing says where production is, so any configured schema may be its.
        return frozenset(table.key[:2] for table in (*graph.owners, *graph.neighbours))
    if not graph.manifest.adapter.can(Capability.DATABASE_FILES):
        # One server may have two names, so its address proves nothing.
        return frozenset((fold(catalog), fold(schema)) for _, catalog, schema in recorded)
    return frozenset(
        (catalog, fold(schema))
        for file, _, schema in recorded
        for catalog in _catalogs_of(Path(file), destination, options.defer_database)
    )


def _catalogs_of(recorded: Path, destination: Destination, copy: Path | None) -> list[str]:
    """The run's catalogs that may be the file which production recorded."""
    files = [file for file in (recorded, copy) if file and file.is_file()]
    if not files:
        # The project may have moved, and production's file with it.
        return [fold(destination.databases[0].catalog)]
    return [
        fold(database.catalog)
        for database in destination.databases
        if database.path and database.path.is_file() and any(map(database.path.samefile, files))
    ]
