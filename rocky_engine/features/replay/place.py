"""Where a replay writes: a schema of its own, in memory or in the warehouse."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event

from rocky_engine.adapters.databases import Database, read_only, unused_catalog
from rocky_engine.adapters.facts import Stamp, store_of
from rocky_engine.adapters.interface import Warehouse
from rocky_engine.errors import RunRefused
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.placement.destination import layout
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.state.records import RunRecord

# Stands where a stamp names the state store, so that no store takes the table for its own.
_OWNER = "replay"


@dataclass(frozen=True)
class ReplaySchema:
    databases: list[Database]
    catalog: str
    schema: str

    def table(self, model: str) -> TableName:
        return TableName(self.catalog, self.schema, model)

    def stamp(self, model: str, logic_key: str) -> Stamp:
        return Stamp(f"{_OWNER}-{self.schema}", model, logic_key)


def in_memory(pipeline: Pipeline, run: RunRecord, *, reads_sources: bool) -> ReplaySchema:
    """The warehouse is attached read-only, and only if there is something to read from it."""
    databases = [Database(pipeline.namespace.catalog, None, writable=True)]
    if reads_sources:
        databases = _present(read_only(pipeline.adapter.databases))
    catalog = unused_catalog("rocky_replay", "2", databases)
    return ReplaySchema([*databases, Database(catalog, None, writable=True)], catalog, _schema(run))


def in_warehouse(pipeline: Pipeline, run: RunRecord) -> ReplaySchema:
    """In the file that the run wrote to, which for a development target may be its own."""
    databases = list(layout(pipeline, run.target).databases)
    own = next(each for each in databases if each.writable)
    if not (own.path and own.path.is_file()):
        raise RunRefused(
            f"--warehouse needs the warehouse's file, and {own.identity} is not one",
            hint="correct `path` in rocky.toml, or leave out --warehouse",
        )
    return ReplaySchema(_present(databases), own.catalog, _schema(run))


@contextmanager
def open_place(
    pipeline: Pipeline,
    place: ReplaySchema,
    *,
    keep: bool,
    on_wait: Callable[[str], None],
    cancel: Event,
) -> Iterator[Warehouse]:
    """The schema starts empty. It is kept only if the replay comes to its end."""
    schema = quote(place.catalog, place.schema)
    with (
        pipeline.adapter.open(place.databases, on_wait, cancel) as warehouse,
        warehouse.session() as session,
    ):
        _require_ours(warehouse, place)
        session.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        session.execute(f"CREATE SCHEMA {schema}")
        kept = False
        try:
            yield warehouse
            kept = keep
        finally:
            if not kept:
                session.execute(f"DROP SCHEMA {schema} CASCADE")


def _require_ours(warehouse: Warehouse, place: ReplaySchema) -> None:
    """What an earlier replay kept, or left when it was killed, may go. Nothing else may."""
    catalog, key = warehouse.catalog(), (fold(place.catalog), fold(place.schema))
    foreign = [
        table.table
        for table, relation in catalog.relations.items()
        if table.key[:2] == key
        and not (relation.stamp and store_of(relation.stamp.build_id) == _OWNER)
    ]
    macros = (macro for overloads in catalog.macros.values() for macro in overloads)
    foreign += [m.name for m in macros if (fold(m.catalog), fold(m.schema)) == key]
    if foreign:
        raise RunRefused(
            f"the schema {place.schema} holds {', '.join(foreign)}, which no replay made",
            hint="move that elsewhere, or drop the schema",
        )


def _present(databases: list[Database]) -> list[Database]:
    """A missing file costs only the models that read it."""
    own, *others = databases
    return [own, *(each for each in others if each.path and each.path.is_file())]


def _schema(run: RunRecord) -> str:
    return "hcv2_replay_" + re.sub(r"[^A-Za-z0-9]", "_", run.run_id)
