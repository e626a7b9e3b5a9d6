"""What loaded definitions show of a graph, and so which edits need a reload."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rocky_engine.compiler.compiler import compile_manifest
from rocky_engine.errors import RockyError
from rocky_engine.governance.classification import classifier_of
from rocky_engine.hashing import digest
from rocky_engine.model.graph import Graph, RelationRef
from rocky_engine.model.lineage import ColumnLineage
from rocky_engine.model.strategy import TimeInterval
from rocky_engine.severity import FRESHNESS, CheckSeverity
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.query import EVERY_COLUMN


@dataclass(frozen=True, kw_only=True)
class RockySource:
    """A table that models read and no model writes."""

    catalog: str
    schema: str
    table: str
    warehouse: str  # the adapter's type

    @property
    def name(self) -> str:
        return self.table


@dataclass(frozen=True, kw_only=True)
class RockySeed(RockySource):
    """A source that is loaded from a file of the project."""

    path: Path
    definition_key: str  # changes with the file's text and with its sidecar


@dataclass(frozen=True, kw_only=True)
class RockyColumn:
    name: str
    type: str | None  # only a contract gives one before the model is built
    description: str | None
    classification: str | None


@dataclass(frozen=True, kw_only=True)
class RockyModel:
    """A model. Its table is the configured one, whatever target the project writes to."""

    name: str
    catalog: str
    schema: str
    table: str
    warehouse: str  # the adapter's type
    path: Path
    sql: str
    strategy: str
    description: str | None
    group: str | None
    tags: Mapping[str, str]
    definition_key: str
    columns: tuple[RockyColumn, ...]
    warn_after: timedelta | None
    error_after: timedelta | None


class DeclaredCheck(NamedTuple):
    name: str
    description: str
    sql: str | None = None  # selects the rows that break it
    is_blocking: bool = False


class Outline:
    """Describes the models of a graph. It opens neither a warehouse nor a store."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lineage = ColumnLineage(graph)
        self._tags = classifier_of(graph)
        self._warehouse = graph.manifest.adapter.type

    def node(self, name: str) -> RockyModel | RockySeed:
        compiled, freshness = self._graph.models[name], self._graph.freshness(name)
        model, limits = compiled.spec, freshness.limits if freshness else {}
        if name in self._graph.seeds:
            table = vars(self.source(model.target))
            return RockySeed(**table, path=model.path, definition_key=compiled.definition_key)
        after = {severity: timedelta(seconds=seconds) for severity, seconds in limits.items()}
        return RockyModel(
            **vars(self.source(model.target)),
            name=name,
            path=model.path,
            sql=model.sql.strip(),
            strategy=model.strategy.type,
            description=model.description,
            group=model.group,
            tags=model.tags,
            definition_key=compiled.definition_key,
            columns=self._columns(name),
            warn_after=after.get(CheckSeverity.WARNING),
            error_after=after.get(CheckSeverity.ERROR),
        )

    def source(self, table: TableName) -> RockySource:
        return RockySource(
            catalog=table.catalog, schema=table.schema, table=table.table, warehouse=self._warehouse
        )

    def checks(self, name: str) -> Iterator[DeclaredCheck]:
        model, freshness = self._graph.models[name], self._graph.freshness(name)
        for check in model.checks:
            subject = f" on {check.column}" if check.column else ""
            about = f"The {check.kind} check{subject}. It fails if this finds a row:"
            is_error = check.severity is CheckSeverity.ERROR
            yield DeclaredCheck(check.name, about, check.query.text, is_error)
        column = freshness.time_column if freshness and freshness.limits else None
        if column and (model.spec.freshness or self._lineage.may_have(name, column)):
            yield DeclaredCheck(FRESHNESS, f"The age of the newest {column}, also on a skip.")

    def column_origins(self, name: str) -> Iterator[tuple[str, RelationRef, str]]:
        """Yield each column of a model with a table that it comes from, and the column there."""
        for column in self._lineage.named_columns(name):
            for parent, origin in self._lineage.stored_origins(name, column):
                if origin != EVERY_COLUMN:
                    yield column, parent, origin

    def time_interval(self, name: str) -> TimeInterval | None:
        """Return the model's strategy if it builds by partitions of time."""
        return self._graph.models[name].spec.strategy.partitioning

    def is_measured(self, name: str) -> bool:
        """Return whether a production build records its null rates, lag and row count."""
        graph = self._graph
        is_table = not graph.models[name].spec.is_view and name not in graph.seeds
        return is_table and graph.manifest.settings.run.metrics

    def is_classified(self, name: str) -> bool:
        return bool(self._tags.of(name))

    def has_retention(self, name: str) -> bool:
        return bool(self._graph.models[name].spec.retention_days)

    @cached_property
    def key(self) -> str:
        """A hash that changes with any edit after which the definitions need a reload."""
        graph = self._graph
        return digest([(name, _place(graph, name)) for name in sorted(graph.stored)])[:16]

    def misplaced(self, now: Graph, models: Iterable[str]) -> list[str]:
        """Return the models that this outline lacks, or shows otherwise than they are now."""
        return [name for name in models if _place(now, name) != _place(self._graph, name)]

    def check_edits(
        self, now: Graph, models: Collection[str], variables: Mapping[str, str]
    ) -> list[str]:
        """Return a warning for each edited model, and refuse one that its asset no longer fits.

        `variables` are those that the definitions loaded with. A run's own may make a model read
        other tables, which is no edit.
        """
        loaded, warnings = self._graph, []
        # A replicated table whose source is gone fails that asset alone.
        gone = _replicated(loaded) - now.models.keys()
        models = [name for name in models if name not in gone]
        if new := _replicated(now) - loaded.models.keys():
            warnings.append(
                "new source tables are not copied until you reload the code location: "
                + ", ".join(sorted(new))
            )
        has_other_values = now.variables != {**now.manifest.settings.vars, **variables}
        if has_other_values and self.misplaced(now, models):
            now = compile_manifest(now.manifest, variables, require_values=False)
        for name in models:
            if _place(now, name) != _place(loaded, name):
                raise RockyError(
                    "it is gone, or has other parents, partitions, checks or another target than "
                    "when the definitions loaded",
                    hint="reload the code location",
                    model=name,
                )
            if now.models[name].definition_key != loaded.models[name].definition_key:
                warnings.append(
                    f"model {name} was edited after the definitions loaded. The new SQL runs, but "
                    "Dagster records the old code version: reload the code location"
                )
        return warnings

    def _columns(self, model_name: str) -> tuple[RockyColumn, ...]:
        """Return the columns that the SQL or the settings name. `*` over a source names none."""
        model, tags = self._graph.models[model_name].spec, self._tags.of(model_name)
        promised = model.contract.columns if model.contract else ()
        names: dict[str, str] = {}
        for name in (
            *self._lineage.named_columns(model_name),
            *(column.name for column in promised),
            *model.column_descriptions,
            *model.classification,
            *(column for column in tags.named if tags.of(column)),
        ):
            names.setdefault(fold(name), name)
        types = {fold(column.name): column.type for column in promised}
        descriptions = {fold(column.name): column.description for column in promised}
        descriptions |= {fold(name): text for name, text in model.column_descriptions.items()}
        return tuple(
            RockyColumn(
                name=name,
                type=types.get(key),
                description=descriptions.get(key),
                classification=tags.label(key),
            )
            for key, name in names.items()
        )


def _replicated(graph: Graph) -> set[str]:
    return {name for name, model in graph.models.items() if model.spec.follows}


def _place(graph: Graph, name: str) -> object:
    """Return what a model's asset shows of it and cannot change without a reload."""
    model = graph.models.get(name)
    if model is None or model.spec.is_ephemeral:
        return None
    strategy = model.spec.strategy.partitioning
    return (
        model.spec.target.parts,
        sorted(graph.stored_parents(name)),
        sorted(table.key for table in graph.sources(name)),
        sorted((check.name, check.severity) for check in model.checks),
        strategy is not None and (strategy.granularity, strategy.first_partition),
    )
