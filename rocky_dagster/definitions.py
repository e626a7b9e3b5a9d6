"""A whole project as Dagster definitions, in one call."""

import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import dagster as dg

from rocky_dagster.assets import multi_asset
from rocky_dagster.project import RockyProject
from rocky_dagster.resource import RockyResource
from rocky_dagster.specs import Specs
from rocky_dagster.translator import RockyTranslator


def rocky_definitions(
    project: RockyProject | str | PathLike[str],
    *,
    assets: Iterable[dg.AssetsDefinition | dg.AssetSpec] = (),
    resources: Mapping[str, Any] | None = None,
    translator: RockyTranslator | None = None,
) -> dg.Definitions:
    """An asset for each model, around your own `assets`.

    One of yours that has a source's key becomes the parent of that source's readers. The other
    sources become external assets. The resource is named `rocky`; put your own under that name in
    `resources` to set its options.

    Example::

        defs = rocky_definitions("analytics/", assets=[raw_orders, forecast])
    """
    if not isinstance(project, RockyProject):
        project = RockyProject(project)
    own = list(assets)
    own_keys = {
        key
        for asset in own
        for key in (asset.keys if isinstance(asset, dg.AssetsDefinition) else [asset.key])
    }
    graph = project._graph
    specs = Specs(graph, translator or RockyTranslator(), own_keys)
    sources = [spec for spec in specs.sources(graph.stored) if spec.key not in own_keys]

    def build(
        context: dg.AssetExecutionContext, rocky: RockyResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        yield from rocky.run(context)

    name = "rocky_" + re.sub(r"[^A-Za-z0-9_]", "_", project.pipeline)
    models = [multi_asset(project, specs.models(graph.stored), name)(build)] if graph.stored else []
    return dg.Definitions(
        assets=[*own, *sources, *models],
        resources={"rocky": RockyResource(project=project), **(resources or {})},
    )
