"""A whole project as Dagster definitions, in one call."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import dagster as dg

from rocky_dagster.assets import multi_asset
from rocky_dagster.errors import as_definition_error
from rocky_dagster.project import RockyProject
from rocky_dagster.resource import RockyResource
from rocky_dagster.specs import Specs
from rocky_dagster.stages import in_stages
from rocky_dagster.step import Result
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
    own_specs = [s for a in own for s in (a.specs if isinstance(a, dg.AssetsDefinition) else [a])]
    project._around(spec.key for spec in own_specs)
    with as_definition_error():
        specs = project._specs(translator)
        built = [*_model_assets(project, specs, own_specs), *_seed_assets(project, specs)]
        taken = {spec.key for spec in own_specs} | {*specs.seed_keys}
        outside = {s.key: s for s in (*specs.sources(project._graph.stored), *specs.seeds())}
    return dg.Definitions(
        assets=[*own, *(spec for key, spec in outside.items() if key not in taken), *built],
        resources={"rocky": RockyResource(project=project), **(resources or {})},
    )


def _model_assets(
    project: RockyProject, specs: Specs, others: Sequence[dg.AssetSpec]
) -> Iterator[dg.AssetsDefinition]:
    stages = in_stages(specs.models(project._graph.stored), others)
    for number, stage in enumerate(sorted(stages, key=lambda stage: stage.level), 1):
        name = _step_name(project, "" if number == 1 else f"_{number}")
        yield multi_asset(project, specs, stages[stage], name)(_build)


def _seed_assets(project: RockyProject, specs: Specs) -> Iterator[dg.AssetsDefinition]:
    if specs.seed_keys:
        yield multi_asset(project, specs, specs.seeds(), _step_name(project, "_seeds"))(_build)


def _step_name(project: RockyProject, suffix: str) -> str:
    return "rocky_" + re.sub(r"[^A-Za-z0-9_]", "_", project.pipeline) + suffix


def _build(context: dg.AssetExecutionContext, rocky: RockyResource) -> Iterator[Result]:
    yield from rocky.run(context)
