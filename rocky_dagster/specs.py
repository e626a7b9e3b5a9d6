"""Lays a compiled graph out as asset specs."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import dagster as dg

from rocky_dagster.checks import check_specs
from rocky_dagster.nodes import RockySource, model_node, seed_node
from rocky_dagster.partitions import partitions_of
from rocky_dagster.translator import RockyTranslator
from rocky_engine import api

# On a spec: the model that it stands for. On a dependency: the model that it points at.
MODEL = "rocky/model"

# A child's window may begin before its parent's first partition, or end after its newest.
with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
    _BETWEEN_GRAINS = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)


class Specs:
    def __init__(
        self,
        graph: api.Graph,
        translator: RockyTranslator,
        known_keys: Iterable[dg.AssetKey] = (),
        *,
        is_production: bool = True,
    ) -> None:
        """A source whose key differs from one of `known_keys` only in case takes that key."""
        self._graph = graph
        self._lineage = api.ColumnLineage(graph)
        self.tags = api.classifier_of(graph)
        self._translator = translator
        self._is_production = is_production
        self._known = {_folded(key): key for key in known_keys}
        self._model = cache(self._translate_model)
        self._source = cache(self._translate_source)
        self.checks = cache(self._checks)

    def key(self, model: str) -> dg.AssetKey:
        return self._model(model).key

    def source_key(self, table: api.TableName) -> dg.AssetKey:
        return self._source(table).key

    def check_key(self, model: str, check: str) -> dg.AssetCheckKey | None:
        spec = self.checks(model).get(check)
        return spec.key if spec else None

    def partitions_def(self, model: str) -> dg.PartitionsDefinition[str] | None:
        return self._model(model).partitions_def or partitions_of(self._graph, model)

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
        specs = (self._source(table) for name in names for table in self._graph.sources(name))
        return list({spec.key: spec for spec in specs}.values())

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
        for table in self._graph.sources(name):
            if other := self._model_keys.get(self.source_key(table)):
                raise dg.DagsterInvalidDefinitionError(
                    f"model {other} and source {table.short} both have the asset key "
                    f"{self.key(other).to_user_string()}; make the translator tell them apart"
                )
            deps.setdefault(self.source_key(table), dg.AssetDep(self.source_key(table)))
        for parent in self._graph.stored_parents(name):
            key, both = self.key(parent), (partitions, self.partitions_def(parent))
            timed = all(isinstance(each, dg.TimeWindowPartitionsDefinition) for each in both)
            mapping = _BETWEEN_GRAINS if timed else None
            given = deps[key].partition_mapping if key in deps else None
            metadata = {} if self._is_users_seed(parent) else {MODEL: parent}
            deps[key] = dg.AssetDep(key, partition_mapping=given or mapping, metadata=metadata)
        return spec.replace_attributes(
            deps=deps.values(),
            partitions_def=partitions,
            metadata={**self._column_lineage(name), **spec.metadata, MODEL: name},
        )

    def _column_lineage(self, name: str) -> dict[str, Any]:
        deps: dict[str, list[dg.TableColumnDep]] = defaultdict(list)
        for column in self._lineage.named_columns(name):
            for parent, origin in self._lineage.stored_origins(name, column):
                if origin != api.EVERY_COLUMN:
                    key = self.key(parent) if isinstance(parent, str) else self.source_key(parent)
                    deps[column].append(dg.TableColumnDep(key, origin))
        unique = {column: list(dict.fromkeys(each)) for column, each in deps.items()}
        return {"dagster/column_lineage": dg.TableColumnLineage(unique)} if deps else {}

    def _checks(self, name: str) -> dict[str, dg.AssetCheckSpec]:
        graph = self._graph
        is_measured = (
            self._is_production
            and graph.manifest.settings.run.metrics
            and not graph.models[name].spec.is_view
            and name not in graph.seeds
        )
        quality = is_measured and self._translator.quality_checks
        return check_specs(graph, self._lineage, name, self.key(name), quality, self._outputs)

    def _translate_model(self, name: str) -> dg.AssetSpec:
        if name in self._graph.seeds:
            return self._translate_outside(seed_node(self._graph, name))
        node = model_node(self._graph, self._lineage, name, self.tags.of(name))
        return self._translator.get_asset_spec(node)

    def _translate_source(self, table: api.TableName) -> dg.AssetSpec:
        kind = self._graph.manifest.adapter.type
        return self._translate_outside(
            RockySource(
                catalog=table.catalog, schema=table.schema, table=table.table, warehouse=kind
            )
        )

    def _translate_outside(self, node: RockySource) -> dg.AssetSpec:
        """A table that an asset of the user's may stand for."""
        spec = self._translator.get_asset_spec(node)
        return spec.replace_attributes(key=self._known.get(_folded(spec.key), spec.key))


def _folded(key: dg.AssetKey) -> tuple[str, ...]:
    return tuple(map(api.fold, key.path))
