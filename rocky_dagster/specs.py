"""Lays a compiled graph out as asset specs."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import dagster as dg

from rocky_dagster.checks import check_specs
from rocky_dagster.metadata import column_lineage
from rocky_dagster.partitions import partitions_of
from rocky_dagster.translator import RockyTranslator, plain_key
from rocky_engine import api

# On a spec: the model that it stands for. On a dependency: the model that it points at.
MODEL = "rocky/model"
# On a dependency that is a source: the parts of its table's name.
SOURCE = "rocky/source"
# On the spec of a node of dbt's: the key of each source, by its table. A run's lineage needs it.
SOURCE_KEYS = "rocky/source_keys"

# A child's window may begin before its parent's first partition, or end after its newest.
with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
    _BETWEEN_GRAINS = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)


class Specs:
    def __init__(
        self,
        graph: api.Graph,
        outline: api.Outline,
        translator: RockyTranslator,
        known_keys: Iterable[dg.AssetKey] = (),
        *,
        is_production: bool = True,
    ) -> None:
        """A source whose key differs from one of `known_keys` only in case takes that key."""
        self._graph = graph
        self._outline = outline
        self._translator = translator
        self._is_production = is_production
        self._known = {_folded(key): key for key in known_keys}
        self._model = cache(lambda name: self._translate(outline.node(name)))
        self._source = cache(self._source_spec)
        self.checks = cache(self._checks)

    def key(self, node: str | api.SourceRef) -> dg.AssetKey:
        """Return the key of a model, given by its name, or of a source."""
        return (self._model(node) if isinstance(node, str) else self._source(node)).key

    def check_key(self, model: str, check: str) -> dg.AssetCheckKey | None:
        spec = self.checks(model).get(check)
        return spec.key if spec else None

    def partitions_def(self, model: str) -> dg.PartitionsDefinition[str] | None:
        return self._model(model).partitions_def or partitions_of(self._outline, model)

    def models(self, names: Iterable[str]) -> list[dg.AssetSpec]:
        owners: dict[dg.AssetKey, str] = {}
        for name in names:
            other = owners.setdefault(self.key(name), name)
            if other != name:
                raise dg.DagsterInvalidDefinitionError(
                    f"models {other} and {name} both have the asset key "
                    f"{self.key(name).to_user_string()}; make the translator tell them apart"
                )
        return [self._completed(name) for name in owners.values()]

    def sources(self, names: Iterable[str]) -> list[dg.AssetSpec]:
        specs = (self._source(ref) for name in names for ref in self._outline.sources(name))
        return list({spec.key: spec for spec in specs}.values())

    def leaves(self) -> list[dg.AssetKey]:
        """Return the keys of the models that no other model reads."""
        read = {parent for name in self.ours for parent in self._graph.stored_parents(name)}
        return [self.key(name) for name in self.ours if name not in read]

    @cached_property
    def ours(self) -> list[str]:
        """The stored models, without the seeds that an asset of the user's stands for."""
        return [name for name in self._graph.stored if not self._is_users_seed(name)]

    def _is_users_seed(self, name: str) -> bool:
        return name in self._graph.seeds and _folded(self.key(name)) in self._known

    @cached_property
    def _model_keys(self) -> dict[dg.AssetKey, str]:
        return {self.key(name): name for name in self._graph.stored}

    @cached_property
    def _outputs(self) -> frozenset[str]:
        return frozenset(key.to_python_identifier() for key in self._model_keys)

    def _completed(self, name: str) -> dg.AssetSpec:
        spec, partitions = self._model(name), self.partitions_def(name)
        deps = {dep.asset_key: dep for dep in spec.deps}
        sources = [(ref.table, self.key(ref)) for ref in self._outline.sources(name)]
        for table, key in sources:
            if other := self._model_keys.get(key):
                raise dg.DagsterInvalidDefinitionError(
                    f"model {other} and source {table.short} both have the asset key "
                    f"{self.key(other).to_user_string()}; make the translator tell them apart"
                )
            given = deps[key].partition_mapping if key in deps else None
            deps[key] = dg.AssetDep(key, partition_mapping=given, metadata={SOURCE: [*table.parts]})
        for parent in self._graph.stored_parents(name):
            key, both = self.key(parent), (partitions, self.partitions_def(parent))
            timed = all(isinstance(side, dg.TimeWindowPartitionsDefinition) for side in both)
            mapping = _BETWEEN_GRAINS if timed else None
            given = deps[key].partition_mapping if key in deps else None
            metadata = {} if self._is_users_seed(parent) else {MODEL: parent}
            deps[key] = dg.AssetDep(key, partition_mapping=given or mapping, metadata=metadata)
        origins = self._outline.column_origins(name)
        lineage = column_lineage((c, self.key(parent), origin) for c, parent, origin in origins)
        ours: dict[str, Any] = {MODEL: name}
        if sources and self._graph.models[name].spec.is_external:
            ours[SOURCE_KEYS] = {api.fold(str(table)): [*key.path] for table, key in sources}
        return spec.replace_attributes(
            deps=deps.values(),
            partitions_def=partitions,
            metadata={**lineage, **spec.metadata, **ours},
        )

    def _checks(self, name: str) -> dict[str, dg.AssetCheckSpec]:
        is_measured = self._is_production and self._outline.is_measured(name)
        quality = is_measured and self._translator.quality_checks
        declared = self._outline.checks(name)
        return check_specs(declared, self.key(name), quality, self._outputs, self.key)

    def _source_spec(self, ref: api.SourceRef) -> dg.AssetSpec:
        owner = self._owners_of_keys.get(_folded(plain_key(ref.table.parts)), ref.table)
        return self._translate(replace(self._outline.source(ref), has_namesake=owner != ref.table))

    @cached_property
    def _owners_of_keys(self) -> dict[tuple[str, ...], api.TableName]:
        """Of the tables that would share a plain key, the one that keeps it.

        Names that a key can hold come first, and then the others in alphabetical order.
        """
        graph = self._graph
        tables = {*graph.owners, *(table for name in graph.stored for table in graph.sources(name))}
        keyed = [(_folded(plain_key(table.parts)), table) for table in tables]
        keyed.sort(key=lambda pair: (pair[0] != pair[1].key, pair[1].key), reverse=True)
        return dict(keyed)

    def _translate(self, node: api.RockyModel | api.RockySource) -> dg.AssetSpec:
        spec = self._translator.get_asset_spec(node)
        if isinstance(node, api.RockyModel):
            return spec
        # An asset of the user's may stand for a source or a seed.
        return spec.replace_attributes(key=self._known.get(_folded(spec.key), spec.key))


def _folded(key: dg.AssetKey) -> tuple[str, ...]:
    return tuple(map(api.fold, key.path))
