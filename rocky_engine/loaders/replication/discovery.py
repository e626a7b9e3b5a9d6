"""Finds the tables that a replication pipeline copies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import TYPE_CHECKING

from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.interface import Session
from rocky_engine.errors import ProjectError
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.discovered import (
    Discovered,
    SourceSchema,
    SourceTable,
    write_discovered,
)
from rocky_engine.sql.names import TableName, fold

if TYPE_CHECKING:  # every run imports this module, and few need these settings
    from rocky_engine.loaders.replication.config import ReplicationConfig

_SYSTEM = ("information_schema", "pg_catalog")


def discovered(
    pipeline: Pipeline,
    notify: Callable[[str], None] = lambda message: None,
    cancel: Event | None = None,
    *,
    remember: bool = True,
) -> Pipeline:
    """Return the pipeline with its source tables listed anew, if it is one that replicates."""
    config = pipeline.replication
    if config is None or pipeline.discovered:
        return pipeline
    with reading(pipeline, notify, cancel) as session:
        schemas = tuple(_schemas(pipeline, config, session))
    found = Discovered(settings=pipeline.discovery_key, schemas=schemas)
    for schema, table in sorted(_names(pipeline.sources) - _names(found)):
        notify(f"warning: the source {schema}.{table} is gone, so its copy is no longer updated")
    if remember and found != pipeline.sources:
        write_discovered(pipeline.project.root, pipeline.name, found)
    return replace(pipeline, discovered=found)


def _names(found: Discovered | None) -> set[tuple[str, str]]:
    schemas = found.schemas if found else ()
    return {(fold(schema.name), fold(table.name)) for schema in schemas for table in schema.tables}


@contextmanager
def reading(
    pipeline: Pipeline, on_wait: Callable[[str], None], cancel: Event | None = None
) -> Iterator[Session]:
    if pipeline.adapter.is_in_memory:
        raise ProjectError(
            "a database in memory has no tables to replicate",
            hint="set `path` under [adapter]",
            file=pipeline.project.file,
            key="adapter.path",
        )
    databases = read_only(pipeline.adapter.databases)
    with (
        pipeline.adapter.open(databases, on_wait, cancel) as warehouse,
        warehouse.session() as session,
    ):
        yield session


def _schemas(
    pipeline: Pipeline, config: "ReplicationConfig", session: Session
) -> Iterator[SourceSchema]:
    catalog, checks = config.source.catalog or pipeline.adapter.namespace.catalog, config.checks
    listed = {schema.name: schema.tables for schema in pipeline.discovery_adapter.schemas}
    is_manual = pipeline.source_type == "manual"

    def table(name: TableName) -> SourceTable:
        if not (checks.enabled and (checks.null_rate or checks.freshness or checks.overlap)):
            return SourceTable(name=name.table)
        return SourceTable(name=name.table, columns=tuple(c.name for c in session.columns(name)))

    for schema in sorted(listed if is_manual else session.schemas(catalog)):
        if config.source.schema_pattern.parse(schema) is None or fold(schema) in _SYSTEM:
            continue
        names = listed[schema] if is_manual else _base_tables(session, catalog, schema)
        tables = (table(TableName(catalog, schema, name)) for name in sorted(names))
        yield SourceSchema(name=schema, tables=tuple(tables))


def _base_tables(session: Session, catalog: str, schema: str) -> list[str]:
    return [name.table for name, held in session.listing(catalog, schema) if held.kind == "table"]
