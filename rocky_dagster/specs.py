"""Lays a compiled graph out as asset specs."""

from collections.abc import Iterable
from functools import cache

import dagster as dg

from rocky_dagster.translator import RockyModel, RockySource, RockyTranslator
from rocky_engine.compile.graph import Graph
from rocky_engine.sql.names import TableName, fold

# On a spec: the model that it stands for. On a dependency: the model that it points at.
MODEL = "rocky/model"


class Specs:
    def __init__(
        self, graph: Graph, translator: RockyTranslator, known_keys: Iterable[dg.AssetKey] = ()
    ) -> None:
        """A source whose key differs from one of `known_keys` only in case takes that key."""
        self._graph = graph
        self._translator = translator
        self._known = {_folded(key): key for key in known_keys}
        self._model = cache(self._translate_model)
        self._source = cache(self._translate_source)

    def models(self, names: Iterable[str]) -> list[dg.AssetSpec]:
        owners: dict[dg.AssetKey, str] = {}
        for name in names:
            other = owners.setdefault(self._model(name).key, name)
            if other != name:
                raise dg.DagsterInvalidDefinitionError(
                    f"models {other} and {name} both have the asset key "
                    f"{self._model(name).key.to_user_string()}; make the translator tell them apart"
                )
        return [self._with_dependencies(name) for name in owners.values()]

    def sources(self, names: Iterable[str]) -> list[dg.AssetSpec]:
        specs = (self._source(table) for name in names for table in self._graph.sources(name))
        return list({spec.key: spec for spec in specs}.values())

    def _with_dependencies(self, name: str) -> dg.AssetSpec:
        spec = self._model(name)
        deps = {dep.asset_key: dep for dep in spec.deps}
        for table in self._graph.sources(name):
            deps.setdefault(self._source(table).key, dg.AssetDep(self._source(table).key))
        for parent in self._graph.stored_parents(name):
            key = self._model(parent).key
            deps[key] = dg.AssetDep(key, metadata={MODEL: parent})
        return spec.replace_attributes(deps=deps.values(), metadata={**spec.metadata, MODEL: name})

    def _translate_model(self, name: str) -> dg.AssetSpec:
        compiled = self._graph.models[name]
        model = compiled.spec
        node = RockyModel(
            name=name,
            catalog=model.target.catalog,
            schema=model.target.schema,
            table=model.target.table,
            path=model.path,
            sql=model.sql.strip(),
            strategy=model.strategy.type,
            description=model.description,
            group=model.group,
            tags=model.tags,
            definition_key=compiled.definition_key,
        )
        return self._translator.get_asset_spec(node)

    def _translate_source(self, table: TableName) -> dg.AssetSpec:
        node = RockySource(catalog=table.catalog, schema=table.schema, table=table.table)
        spec = self._translator.get_asset_spec(node)
        return spec.replace_attributes(key=self._known.get(_folded(spec.key), spec.key))


def _folded(key: dg.AssetKey) -> tuple[str, ...]:
    return tuple(map(fold, key.path))
