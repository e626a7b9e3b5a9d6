"""Finds production's side of a comparison: its builds, and the tables that they left."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.databases import Database, read_only, unused_catalog
from rocky_engine.adapters.facts import store_of
from rocky_engine.adapters.interruption import stop_on_ctrl_c
from rocky_engine.errors import RunRefused, WarehouseError
from rocky_engine.features.branches.contents import OnWait, read_ledger
from rocky_engine.loaders.load import load_manifest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import LedgerEntry
from rocky_engine.state.store import StoreAbsent

OTHER_PRODUCTION = (
    "the branch was built against another database file; pass the same --defer-to-state to "
    "compare with that production"
)
_NAME_THE_FILE = "pass --defer-database with the path of production's database or a copy"


def production_builds(
    pipeline: Pipeline, state_path: StoreAddress, models: Iterable[str]
) -> dict[str, LedgerEntry]:
    try:
        with read_ledger(state_path) as ledger:
            builds = {model: ledger.production_build(model, pipeline.name) for model in models}
    except StoreAbsent as error:
        raise RunRefused(
            f"cannot compare with production: {error.message}",
            hint="check --defer-to-state; `rocky state export FILE` copies production's store",
        ) from None
    return {model: build for model, build in builds.items() if build}


@dataclass
class ProductionTables:
    databases: list[Database]  # all that a comparison opens, the project's own first
    # Where each model's table may be, the likeliest first.
    places: dict[str, list[TableName]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # by model


def locate_production(
    pipeline: Pipeline,
    models: Iterable[str],
    builds: Mapping[str, LedgerEntry],
    *,
    is_foreign_store: bool,
    database: Path | None,
    scratch: Path,
    on_wait: OnWait,
) -> ProductionTables:
    """Return where production has each model.

    The recorded table comes before the configured target, which the change may have moved.
    """
    if database:
        pipeline.adapter.require(Capability.DATABASE_FILES, "--defer-database")
    found = ProductionTables(read_only(pipeline.adapter.databases))
    targets = {} if is_foreign_store else _configured_targets(pipeline)
    by_file: dict[Path, dict[str, list[TableName]]] = {}
    for model in models:
        build = builds.get(model)
        places = [place for place in (build and build.table, targets.get(fold(model))) if place]
        found.places[model] = places
        recorded = Path(build.execution.warehouse) if build and is_foreign_store else None
        if (
            places
            and pipeline.adapter.can(Capability.DATABASE_FILES)
            and (file := database or recorded)
        ):
            by_file.setdefault(file.resolve(), {})[model] = places
    if is_foreign_store and not pipeline.adapter.can(Capability.DATABASE_FILES):
        _require_same_server(pipeline, builds.values(), on_wait)
    for file, places_in_file in by_file.items():
        if not file.is_file():
            raise RunRefused(f"production's database {file} does not exist", hint=_NAME_THE_FILE)
        recorded_builds = [builds[model] for model in places_in_file] if is_foreign_store else []
        _attach(pipeline, found, file, places_in_file, recorded_builds, scratch, on_wait)
    return found


def _require_same_server(
    pipeline: Pipeline, builds: Iterable[LedgerEntry], on_wait: OnWait
) -> None:
    """Raise unless the stamps show this server to be production's, which may have two names."""
    here = f"{pipeline.adapter.address}/"
    with pipeline.adapter.open([], on_wait) as warehouse:
        relations = warehouse.catalog().relations
        for build in (entry for entry in builds if not entry.execution.warehouse.startswith(here)):
            stamp = relations[build.table].stamp if build.table in relations else None
            if not stamp or store_of(stamp.build_id) != store_of(str(build.execution.build_id)):
                raise RunRefused(
                    f"production built {build.table} in {build.execution.warehouse}, and "
                    f"{pipeline.adapter.address} does not have that table",
                    hint="point [adapter] at the warehouse that production uses",
                )


def _configured_targets(pipeline: Pipeline) -> dict[str, TableName]:
    files = load_manifest(pipeline)
    if files.errors:
        raise files.errors[0]
    return {fold(model.name): model.target for model in files.models}


def _attach(
    pipeline: Pipeline,
    found: ProductionTables,
    file: Path,
    places: Mapping[str, list[TableName]],
    builds: list[LedgerEntry],
    scratch: Path,
    on_wait: OnWait,
) -> None:
    """Point `found` at the tables in `file`.

    Under an alias, a view in it could read our tables in place of its own. So the file is first
    opened as production opens it, and the rows of its views are copied to a scratch file.
    """
    catalog = next(iter(places.values()))[0].catalog
    attached = next((database for database in found.databases if database.path == file), None)
    if attached is None:
        # The alias that defer gives it, which the branch's views have in their definitions.
        attached = Database(
            unused_catalog(f"{catalog}_deferred", "2", found.databases), file, False
        )
        found.databases.append(attached)
    alias = unused_catalog("production_views", "2", found.databases)
    copies = Database(alias, scratch / f"{alias}.duckdb", writable=True)
    shared = [
        database
        for database in pipeline.adapter.databases[1:]
        if database.path != file and fold(database.catalog) != fold(catalog)
    ]
    databases = [Database(catalog, file, writable=False), *shared, copies]
    with pipeline.adapter.open(databases, on_wait) as warehouse, warehouse.session() as session:
        relations = warehouse.catalog().relations
        stores = {
            store_of(relation.stamp.build_id) for relation in relations.values() if relation.stamp
        }
        if any(store_of(str(build.execution.build_id)) not in stores for build in builds):
            raise RunRefused(
                f"nothing in {file} was built by the production that --defer-to-state records",
                hint=_NAME_THE_FILE,
            )
        for model, candidates in places.items():
            in_file = (
                TableName(catalog, candidate.schema, candidate.table) for candidate in candidates
            )
            table = next((candidate for candidate in in_file if candidate in relations), None)
            if table is None:
                found.places[model] = []
            elif relations[table].kind == "table":
                found.places[model] = [TableName(attached.catalog, table.schema, table.table)]
            else:
                copy = TableName(alias, table.schema, table.table)
                found.places[model] = [copy]
                try:
                    session.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(alias, copy.schema)}")
                    work = partial(session.replace_table, copy, f"FROM {table.sql}", None)
                    stop_on_ctrl_c(work, warehouse.interrupt)
                except WarehouseError as error:
                    found.errors[model] = error.message
    found.databases += read_only([copies])
