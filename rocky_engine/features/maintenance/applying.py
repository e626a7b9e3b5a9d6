"""Carries out a compaction or archive plan, wherever its tables are."""

from collections.abc import Callable

from rocky_engine.errors import RunRefused
from rocky_engine.features.maintenance.on_delta import apply_on_delta
from rocky_engine.features.maintenance.on_server import apply_on_server, server_tables
from rocky_engine.features.maintenance.plans import ArchivePlan, CompactPlan
from rocky_engine.features.maintenance.reading import Notify
from rocky_engine.features.maintenance.steps import ApplyReport
from rocky_engine.loaders.project import Project
from rocky_engine.state.address import StoreAddress


def apply_plan(
    project: Project,
    plan: CompactPlan | ArchivePlan,
    notify: Notify,
    store_for: Callable[[str], StoreAddress],
) -> ApplyReport:
    """Every table is checked before any is written. A failure after that is in the report.

    `store_for` gives a pipeline's state store, which holds the lock on a server.
    """
    project.require_guards()
    if any(each.table is None for each in plan.tables):
        raise RunRefused(
            "the plan's target is the wildcard *, which is never applied",
            hint="make a plan with --model or --catalog",
        )
    if all(each.delta for each in plan.tables):
        return apply_on_delta(project, plan, notify)
    pipeline, found = server_tables(project, plan)
    return apply_on_server(pipeline, plan, found, store_for(pipeline.name), notify)
