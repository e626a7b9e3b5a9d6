"""A whole project as Dagster definitions, in one call."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import dagster as dg

from rocky_dagster.errors import as_definition_error
from rocky_dagster.governance import rocky_governance_checks
from rocky_dagster.project import RockyProject
from rocky_dagster.resource import RockyResource
from rocky_dagster.standard import standard_rollups, standard_schedules, standard_sensors
from rocky_dagster.standard_assets import copy_assets, staged_models
from rocky_dagster.translator import RockyTranslator


def rocky_definitions(
    project: RockyProject | str | PathLike[str],
    *,
    assets: Iterable[dg.AssetsDefinition | dg.AssetSpec] = (),
    jobs: Iterable[Any] = (),
    sensors: Iterable[dg.SensorDefinition] = (),
    schedules: Iterable[dg.ScheduleDefinition] = (),
    resources: Mapping[str, Any] | None = None,
    translator: RockyTranslator | None = None,
    operations: bool = True,
    rollups: bool = False,
    external_sources: bool = True,
) -> dg.Definitions:
    """An asset for each model, seed and copy, with their checks, around your own `assets`.

    Args:
        assets: One that has a source's key becomes the parent of that source's readers.
        jobs, sensors, schedules: One that has the name of a standard one replaces it.
        resources: Put a `RockyResource` under the name `rocky` to set its options.
        operations: Whether to add the standard sensors, schedules and jobs.
        rollups: Whether to add the cost and audit rollups, as assets with a schedule.
        external_sources: Whether to describe the other sources as external assets. Turn it off
            if definitions that you merge with these have them.

    Example::

        defs = rocky_definitions("analytics/", assets=[raw_orders, forecast])
    """
    if not isinstance(project, RockyProject):
        project = RockyProject(project)
    own = list(assets)
    own_specs = [s for a in own for s in (a.specs if isinstance(a, dg.AssetsDefinition) else [a])]
    checks = (c for a in own if isinstance(a, dg.AssetsDefinition) for c in a.check_specs)
    gated = {check.asset_key for check in checks if check.blocking}
    with as_definition_error():
        copies = [
            copy_assets(replication, own_specs, translator) for replication in project._replications
        ]
        copied = [*(spec for copy in copies for spec in copy.specs)]
        project._around(spec.key for spec in (*own_specs, *copied))
        specs = project._specs(translator)
        built = [
            *(assets for copy in copies for assets in copy.assets),
            *staged_models(project, specs, own_specs, gated),
        ]
        builders = (standard_sensors, standard_schedules) if operations else ()
        standard = [build(project, translator) for build in builders]
        standard += [
            build(replication, translator)
            for replication in project._replications
            for build in builders
        ]
        standard += [standard_rollups(project)] if rollups else []
    taken = {spec.key for spec in (*own_specs, *copied)}
    sources = [*(spec for copy in copies for spec in copy.sources)]
    sources += specs.sources(project._graph.stored)
    outside = {spec.key: spec for spec in sources if external_sources and spec.key not in taken}
    return dg.Definitions(
        assets=[*own, *outside.values(), *built, *(a for d in standard for a in d.assets or ())],
        asset_checks=rocky_governance_checks(project, translator=translator),
        jobs=_by_name([*(group.jobs for group in standard), jobs]),
        sensors=_by_name([*(group.sensors for group in standard), sensors]),
        schedules=_by_name([*(group.schedules for group in standard), schedules]),
        resources={"rocky": RockyResource(project=project), **(resources or {})},
    )


def _by_name(groups: Sequence[Iterable[Any] | None]) -> list[Any]:
    """Of two with one name, the later stays."""
    return list(
        {definition.name: definition for group in groups for definition in group or ()}.values()
    )
