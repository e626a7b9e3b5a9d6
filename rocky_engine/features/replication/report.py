"""`rocky discover`: the tables that a replication pipeline would copy."""

from collections.abc import Callable

from rocky_engine.checks.measures import KINDS
from rocky_engine.compiler.checks import check_texts
from rocky_engine.documents import Document, Value
from rocky_engine.loaders.load import load_models
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.replication.config import InlineChecks
from rocky_engine.loaders.replication.discovery import discovered, reading
from rocky_engine.sql.names import TableName
from rocky_engine.state import schema_cache
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.store import open_store
from rocky_engine.state.table_keys import table_key

_KNOWN_TO_CLIENTS = ("row_count", "column_match")


class FoundTable(Value):
    name: str


class FoundSource(Value):
    id: str
    source_type: str
    components: dict[str, str | tuple[str, ...]]
    tables: tuple[FoundTable, ...]


class FreshnessThreshold(Value):
    threshold_seconds: int


class CheckName(Value):
    name: str  # as a run reports it
    kind: str


class DeclaredChecks(Value):
    freshness: FreshnessThreshold | None
    configured_checks: dict[str, tuple[CheckName, ...]]  # by the table's bare name


class DiscoverReport(Document):
    command: str = "discover"
    pipeline: str
    sources: tuple[FoundSource, ...]
    checks: DeclaredChecks | None
    schemas_cached: int | None


def discover_report(
    pipeline: Pipeline, on_wait: Callable[[str], None], schemas_to: StoreAddress | None = None
) -> DiscoverReport:
    """Return the source's tables. With `schemas_to`, cache their columns in that store."""
    config = pipeline.require_replication("discovery")
    pipeline = discovered(pipeline, on_wait)
    schemas = pipeline.sources.schemas if pipeline.sources else ()
    cached = None
    if schemas_to and pipeline.project.config.cache.schemas.enabled:
        catalog = config.source.catalog or pipeline.adapter.namespace.catalog
        names = [TableName(catalog, s.name, table.name) for s in schemas for table in s.tables]
        with reading(pipeline, on_wait) as session:
            columns = {table_key(pipeline.adapter, name): session.columns(name) for name in names}
        with open_store(schemas_to) as store:
            schema_cache.remember(store, columns)
        cached = len(columns)
    sources = (
        FoundSource(
            id=schema.name,
            source_type=pipeline.source_type,
            components=dict(config.source.schema_pattern.parse(schema.name) or {}),
            tables=tuple(FoundTable(name=table.name) for table in schema.tables),
        )
        for schema in schemas
    )
    return DiscoverReport(
        pipeline=pipeline.name,
        sources=tuple(sources),
        checks=_declared(pipeline, config.checks) if config.checks.enabled else None,
        schemas_cached=cached,
    )


def _declared(pipeline: Pipeline, checks: InlineChecks) -> DeclaredChecks:
    names: dict[str, dict[str, CheckName]] = {}
    for copy in load_models(pipeline).models:
        for check in check_texts(copy):
            if check.kind not in _KNOWN_TO_CLIENTS:
                kind = check.kind if check.kind in KINDS else "assertion"
                of_table = names.setdefault(copy.target.table, {})
                of_table[check.name] = CheckName(name=check.name, kind=kind)
    rule = checks.freshness
    return DeclaredChecks(
        freshness=FreshnessThreshold(threshold_seconds=rule.threshold_seconds) if rule else None,
        configured_checks={table: tuple(found.values()) for table, found in names.items()},
    )
