"""`rocky compact --measure-dedup`: how much of what is stored is stored more than once.

A whole table is one partition. Two are the same when their types and fingerprints are.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import combinations
from typing import Literal

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import CatalogSnapshot, Column
from rocky_engine.adapters.interface import Session
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RunRefused, WarehouseError
from rocky_engine.features.maintenance.managed import (
    managed_tables,
    pipelines,
    undiscovered,
    written_adapters,
)
from rocky_engine.features.maintenance.reading import Notify, read
from rocky_engine.hashing import digest
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.sql.names import TableName, fold, quote
from rocky_engine.stopwatch import Stopwatch

METADATA_COLUMNS = ("_loaded_by", "_loaded_at", "_fivetran_synced", "_synced_at")

_PAIRS_SHOWN = 10
_TABLES_SAMPLED = 3


class DedupSummary(Value):
    total_rows: int
    unique_partitions: int
    duplicate_partitions: int
    dedup_ratio: float
    estimated_savings_pct: float


class DedupPair(Value):
    table_a: str
    table_b: str
    shared_partitions: int
    shared_rows: int


class TableShare(Value):
    table: str
    partitions: int
    partitions_shared_with_others: int
    contribution_pct: float


class Calibration(Value):
    tables_sampled: tuple[str, ...]
    partition_dedup_pct: float
    byte_dedup_pct: float
    lower_bound_multiplier: float


class DedupReport(Document):
    command: str = "compact-dedup"
    project: str
    engine: str
    scope: Literal["managed", "all"]
    measured_at: datetime
    duration_ms: int
    tables_scanned: int
    partitions_scanned: int
    excluded_columns: tuple[str, ...]
    raw: DedupSummary
    semantic: DedupSummary
    top_dedup_pairs: tuple[DedupPair, ...]
    per_table: tuple[TableShare, ...]
    calibration: Calibration | None
    warnings: tuple[str, ...] | None


@dataclass(frozen=True)
class _Partition:
    name: TableName
    pipeline: Pipeline
    columns: tuple[Column, ...]  # the semantic ones
    rows: int
    raw: str
    semantic: str


def measure_dedup(
    project: Project,
    *,
    exclude_columns: Sequence[str],
    calibrate_bytes: bool,
    all_tables: bool,
    notify: Notify,
) -> DedupReport:
    """Writes nothing."""
    watch = Stopwatch()
    able = [
        pipeline for pipeline in pipelines(project) if pipeline.adapter.can(Capability.CHECKSUMS)
    ]
    warehouses = {pipeline.adapter.storage: pipeline for pipeline in able}
    if not warehouses:
        raise RunRefused(
            "--measure-dedup reads the tables, and no transformation pipeline here writes to "
            f"DuckDB (the adapters are: {', '.join(a.type for a in written_adapters(project))})",
            hint="it needs exact checksums of rows, which only DuckDB gives",
        )
    managed = managed_tables(project)
    excluded = frozenset(map(fold, exclude_columns))
    warnings = [
        f"{t.name} is left out: it is on {t.adapter.type}"
        for t in managed
        if not t.adapter.can(Capability.CHECKSUMS)
    ]
    warnings += undiscovered(project)
    found: list[_Partition] = []
    for storage, pipeline in warehouses.items():
        here = {each.name for each in managed if each.adapter.storage == storage}
        scan = partial(_scan, pipeline, here, all_tables, excluded, warnings.append)
        found += read(pipeline, notify, scan)
    copies = _copies(found, lambda each: each.semantic)
    shared = {each.semantic for group in copies for each in group[1:]}
    return DedupReport(
        project=project.root.name,
        engine=able[0].adapter.type,
        scope="all" if all_tables else "managed",
        measured_at=datetime.now(UTC),
        tables_scanned=len(found),
        partitions_scanned=len(found),
        excluded_columns=tuple(exclude_columns),
        raw=_summary(_copies(found, lambda each: each.raw)),
        semantic=_summary(copies),
        top_dedup_pairs=_top_pairs(copies),
        per_table=tuple(
            TableShare(
                table=str(each.name),
                partitions=1,
                partitions_shared_with_others=int(each.semantic in shared),
                contribution_pct=100.0 * (each.semantic in shared),
            )
            for each in found
        ),
        calibration=_calibrate(found, notify) if calibrate_bytes else None,
        warnings=tuple(warnings) or None,
        duration_ms=watch.ms,
    )


def _scan(
    pipeline: Pipeline,
    managed: set[TableName],
    all_tables: bool,
    excluded: frozenset[str],
    warn: Notify,
    session: Session,
    catalog: CatalogSnapshot,
) -> list[_Partition]:
    own = fold(pipeline.namespace.catalog)
    others = {
        name
        for name, relation in catalog.relations.items()
        if all_tables and relation.kind == "table" and fold(name.catalog) == own
    }
    partitions = []
    for name in sorted(managed | others):
        if name not in catalog.relations:
            warn(f"{name} is left out: it has not been built")
            continue
        try:
            columns = session.columns(name)
            if odd := next((each for each in columns if not session.can_checksum(each)), None):
                warn(f"{name} is left out: column {odd.name} has the type {odd.type}")
                continue
            # With no column left, any two tables of one length would look the same.
            semantic = tuple(each for each in columns if fold(each.name) not in excluded) or columns
            scan = session.scan(name, checksums=list(dict.fromkeys([columns, semantic])))
        except WarehouseError as error:
            warn(f"{name} is left out: {error.message}")
            continue
        # A row's hash is blind to types: 1.00 and 100 have the same bits.
        raw = digest([each.type for each in columns], scan.checksums[0])
        meant = digest([each.type for each in semantic], scan.checksums[-1])
        partitions.append(_Partition(name, pipeline, semantic, scan.rows, raw, meant))
    return partitions


def _copies(
    partitions: Iterable[_Partition], identity: Callable[[_Partition], str]
) -> list[list[_Partition]]:
    groups: defaultdict[str, list[_Partition]] = defaultdict(list)
    for each in partitions:
        groups[identity(each)].append(each)
    return list(groups.values())


def _summary(groups: list[list[_Partition]]) -> DedupSummary:
    partitions = sum(map(len, groups))
    rows = sum(each.rows for group in groups for each in group)
    surplus_rows = sum(each.rows for group in groups for each in group[1:])
    return DedupSummary(
        total_rows=rows,
        unique_partitions=len(groups),
        duplicate_partitions=partitions - len(groups),
        dedup_ratio=_ratio(partitions - len(groups), partitions),
        estimated_savings_pct=_ratio(100 * surplus_rows, rows),
    )


def _top_pairs(groups: list[list[_Partition]]) -> tuple[DedupPair, ...]:
    pairs = ((-a.rows, a.name, b.name) for group in groups for a, b in combinations(group, 2))
    return tuple(
        DedupPair(table_a=str(a), table_b=str(b), shared_partitions=1, shared_rows=-rows)
        for rows, a, b in heapq.nsmallest(_PAIRS_SHOWN, pairs)
    )


def _calibrate(partitions: list[_Partition], notify: Notify) -> Calibration:
    """Compare the largest tables row by row, which also finds those that overlap in part."""
    by_size = sorted(partitions, key=lambda each: (-each.rows, each.name))
    # One query must reach them all.
    sample = [each for each in by_size if each.pipeline is by_size[0].pipeline][:_TABLES_SAMPLED]
    whole = _summary(_copies(sample, lambda each: each.semantic)).estimated_savings_pct
    by_bytes = read(sample[0].pipeline, notify, partial(_shared_bytes, sample)) if sample else 0.0
    return Calibration(
        tables_sampled=tuple(str(each.name) for each in sample),
        partition_dedup_pct=whole,
        byte_dedup_pct=by_bytes,
        lower_bound_multiplier=_ratio(by_bytes, whole),
    )


def _shared_bytes(sample: list[_Partition], session: Session, _: CatalogSnapshot) -> float:
    """The percentage of the rows' bytes, as text, that another of the tables holds too."""
    texts = " UNION ALL ".join(
        f"SELECT {index} AS source,"
        f" CAST(row({', '.join(quote(column.name) for column in each.columns)}) AS VARCHAR) AS text"
        f" FROM {each.name.sql}"
        for index, each in enumerate(sample)
    )
    [(surplus, total)] = session.execute(f"""
        SELECT sum(total - kept), sum(total) FROM (
            SELECT sum(bytes) AS total, max(bytes) AS kept FROM (
                SELECT md5_number(text) AS content, source, sum(strlen(text)) AS bytes
                FROM ({texts}) GROUP BY content, source
            ) GROUP BY content
        )
    """)
    return _ratio(100 * (surplus or 0), total or 0)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
