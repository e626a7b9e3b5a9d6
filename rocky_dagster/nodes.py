"""What a translator is told about a model, a seed or a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rocky_engine import api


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


def model_node(
    graph: api.Graph, lineage: api.ColumnLineage, name: str, tags: api.Tags
) -> RockyModel:
    compiled, freshness = graph.models[name], graph.freshness(name)
    model, limits = compiled.spec, freshness.limits if freshness else {}
    after = {severity: timedelta(seconds=seconds) for severity, seconds in limits.items()}
    return RockyModel(
        name=name,
        catalog=model.target.catalog,
        schema=model.target.schema,
        table=model.target.table,
        warehouse=graph.manifest.adapter.type,
        path=model.path,
        sql=model.sql.strip(),
        strategy=model.strategy.type,
        description=model.description,
        group=model.group,
        tags=model.tags,
        definition_key=compiled.definition_key,
        columns=_columns(model, lineage.named_columns(name), tags),
        warn_after=after.get(api.CheckSeverity.WARNING),
        error_after=after.get(api.CheckSeverity.ERROR),
    )


def seed_node(graph: api.Graph, name: str) -> RockySeed:
    seed = graph.models[name]
    catalog, schema, table = seed.spec.target.parts
    return RockySeed(
        catalog=catalog,
        schema=schema,
        table=table,
        warehouse=graph.manifest.adapter.type,
        path=seed.spec.path,
        definition_key=seed.definition_key,
    )


def _columns(model: api.Model, selected: list[str], tags: api.Tags) -> tuple[RockyColumn, ...]:
    """Those that the SQL names, and those that the settings do: `*` over a source names none."""
    promised = model.contract.columns if model.contract else ()
    names: dict[str, str] = {}
    for name in (
        *selected,
        *(column.name for column in promised),
        *model.column_descriptions,
        *model.classification,
        *(column for column in tags.named if tags.of(column)),
    ):
        names.setdefault(api.fold(name), name)
    types = {api.fold(column.name): column.type for column in promised}
    descriptions = {api.fold(column.name): column.description for column in promised}
    descriptions |= {api.fold(name): text for name, text in model.column_descriptions.items()}
    return tuple(
        RockyColumn(
            name=name,
            type=types.get(key),
            description=descriptions.get(key),
            classification=tags.label(key),
        )
        for key, name in names.items()
    )
