"""The `rocky_assets` decorator."""

from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from rocky_dagster.errors import as_definition_error
from rocky_dagster.project import RockyProject
from rocky_dagster.specs import Specs
from rocky_dagster.translator import RockyTranslator
from rocky_engine.compile.selection import select_models

PROJECT_TAG = "rocky/project"

Decorator = Callable[[Callable[..., Any]], dg.AssetsDefinition]


def rocky_assets(
    *,
    project: RockyProject,
    select: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    translator: RockyTranslator | None = None,
    partitions_def: dg.PartitionsDefinition[str] | None = None,
    name: str | None = None,
) -> Decorator:
    """Define one asset for each selected model, in a multi-asset that can run any subset.

    `select` and `exclude` take what `rocky run --select` takes. Loading opens no warehouse.

    Example::

        @rocky_assets(project=project, select="tag:core")
        def core(context: AssetExecutionContext, rocky: RockyResource):
            yield from rocky.run(context)
    """
    with as_definition_error():
        names = select_models(project._graph, select=_listed(select), exclude=_listed(exclude))
    if not names:
        raise dg.DagsterInvalidDefinitionError(f"no model of {project!r} is selected")
    specs = Specs(project._graph, translator or RockyTranslator()).models(names)
    return multi_asset(project, specs, name, partitions_def)


def multi_asset(
    project: RockyProject,
    specs: Sequence[dg.AssetSpec],
    name: str | None,
    partitions_def: dg.PartitionsDefinition[str] | None = None,
) -> Decorator:
    return dg.multi_asset(
        name=name,
        specs=specs,
        can_subset=True,
        partitions_def=partitions_def,
        op_tags={PROJECT_TAG: project._identity},
    )


def _listed(selectors: str | Sequence[str] | None) -> Sequence[str]:
    return [selectors] if isinstance(selectors, str) else selectors or []
