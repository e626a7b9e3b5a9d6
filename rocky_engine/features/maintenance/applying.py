"""Carries out a compaction or archive plan, wherever its tables are.

A server does it by its own statements. Our own Delta tables are left to `on_delta`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Event

from rocky_engine.adapters.facts import CatalogRelation, TypedColumn, new_build_id, store_of
from rocky_engine.adapters.interface import Session
from rocky_engine.adapters.upkeep import MaintenanceStatement, Statements
from rocky_engine.errors import RunRefused
from rocky_engine.features.maintenance import rewrites
from rocky_engine.features.maintenance.eligibility import TableNotBuilt
from rocky_engine.features.maintenance.managed import Located, Notify, locate
from rocky_engine.features.maintenance.on_delta import apply_on_delta
from rocky_engine.features.maintenance.plans import (
    ApplyReport,
    ArchivePlan,
    CompactPlan,
    MaintenancePlan,
    MaintenanceStep,
    run_steps,
)
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.sql.names import TableName, fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.baselines import load_histories
from rocky_engine.state.evidence import TableHistory
from rocky_engine.state.leases import open_to_write
from rocky_engine.state.store import StoreAbsent, read_store
from rocky_engine.state.table_keys import table_key


def apply_plan(
    project: Project,
    plan: MaintenancePlan,
    notify: Notify,
    store_for: Callable[[str], StoreAddress],
) -> ApplyReport:
    """Apply a plan. Every table is checked first, and a failure after that is in the report.

    `store_for` gives a pipeline's state store, which holds the lock on a server.
    """
    project.require_guards()
    if any(planned.table is None for planned in plan.tables):
        raise RunRefused(
            "the plan's target is the wildcard *, which is never applied",
            hint="make a plan with --model or --catalog",
        )
    if all(planned.delta for planned in plan.tables):
        return apply_on_delta(project, plan, notify)
    pipeline, found = _server_tables(project, plan)
    return _apply_on_server(pipeline, plan, found, store_for(pipeline.name), notify)


def _server_tables(project: Project, plan: MaintenancePlan) -> tuple[Pipeline, list[Located]]:
    """Return the tables as the project locates them now, and refuse a plan that disagrees."""
    tables = locate(
        project, [TableName(*planned.table) for planned in plan.tables if planned.table]
    )
    for planned, found in zip(plan.tables, tables, strict=True):
        if found.pipeline is None:
            raise RunRefused(
                f"no transformation pipeline writes to the warehouse of {found.name}",
                hint="declare one on its adapter, or run the plan's SQL there yourself",
            )
        if (
            planned.server != found.server
            or not found.adapter.upkeep
            or planned.statements != _statements(plan, found)
        ):
            raise RunRefused(
                f"the warehouse or the settings of {found.name} are not those that the plan was "
                "made for",
                hint=f"make a new plan with `rocky {plan.kind}`",
            )
    if len({located.server for located in tables}) > 1:
        raise RunRefused(
            "the plan's tables are on several servers that share a catalog name",
            hint="make a plan for each table",
        )
    assert tables[0].pipeline
    return tables[0].pipeline, tables


def _apply_on_server(
    pipeline: Pipeline,
    plan: MaintenancePlan,
    tables: list[Located],
    store: StoreAddress,
    notify: Notify,
) -> ApplyReport:
    """Check the tables, which planning did not see, and apply the plan to those that pass."""
    names, cancel = [located.name for located in tables], Event()
    with (
        open_to_write(pipeline.adapter, [], names, store, notify, cancel) as warehouse,
        warehouse.session() as session,
    ):
        relations = warehouse.catalog(names).relations
        steps: list[MaintenanceStep] = []
        refusals, histories = [], {}
        with suppress(StoreAbsent), read_store(store) as opened:
            histories = load_histories(opened)
        for found in tables:
            try:
                relation = _verify(session, plan, found, relations.get(found.name))
                if isinstance(plan, ArchivePlan):
                    history = histories.get(table_key(found.adapter, found.name), TableHistory())
                    _refuse_rolled_back(session, plan, found, relation, history)
            except RunRefused as refusal:
                refusals.append(refusal)
            else:
                steps += _steps(session, plan, found, relation)
        if not steps:
            raise refusals[0]
        for refused in refusals:
            notify(f"warning: left out: {refused.message}")
        return run_steps(plan, steps, warehouse, cancel)


def _statements(plan: MaintenancePlan, found: Located) -> Statements:
    """Return the statements, made again from the plan's fields. Its own text is never run."""
    if isinstance(plan, CompactPlan):
        return found.upkeep.compaction(found.name, plan.target_size_mb, found.retain_hours)
    return found.upkeep.archival(found.name, plan.column, plan.older_than_days, plan.cutoff)


def _verify(
    session: Session, plan: MaintenancePlan, found: Located, relation: CatalogRelation | None
) -> CatalogRelation:
    if relation is None:
        hint = f"build it: rocky run --model {found.model.name}" if found.model else None
        raise TableNotBuilt(f"{found.name} does not exist", hint=hint or "check its name")
    if relation.kind != "table":
        raise RunRefused(f"{found.name} is a {relation.kind}", hint="name a table")
    if isinstance(plan, ArchivePlan):
        canonical = session.dialect.canonical
        columns = [
            TypedColumn(name=column.name, type=canonical(column.type))
            for column in session.columns(found.name)
        ]
        rewrites.time_column(found.name, columns, plan.column)
    return relation


def _refuse_rolled_back(
    session: Session,
    plan: ArchivePlan,
    found: Located,
    relation: CatalogRelation,
    history: TableHistory,
) -> None:
    """An archive moves the stamp and expires old versions, after which no run sees a rollback."""
    name, stamp = found.name, relation.stamp
    if not (stamp and stamp.kept and found.model) or found.model.follows:
        return
    version, was_possible = history.version_under(stamp.build_id)
    if stamp.partitions:
        since = history.baseline.built_at if history.baseline else None
        is_undone = session.rolled_back_hours(name, plan.column, since, version) != []
    else:
        is_undone = session.was_rolled_back_past_rebuild(name, version, was_possible)
    if is_undone:
        raise RunRefused(
            f"{name} may have been rolled back since its last build",
            hint=f"build it first: rocky run --model {found.model.name}",
        )


def _steps(
    session: Session, plan: MaintenancePlan, found: Located, relation: CatalogRelation
) -> Iterator[MaintenanceStep]:
    name, (*changes, vacuum) = found.name, _statements(plan, found)
    size = plan.target_size_mb if isinstance(plan, CompactPlan) else None
    for statement in changes:
        if isinstance(plan, ArchivePlan) and statement is changes[0]:
            work = partial(_delete, session, plan, found, relation, statement)
        elif statement is changes[-1]:
            work = partial(_optimize, session, found, statement, size)
        else:
            work = partial(_execute, session, statement, "done")
        yield MaintenanceStep(name, statement, work)
    result = "done"
    if instead := found.upkeep.longer_vacuum(session, name, found.retain_hours if size else 0):
        sql, result = instead
        vacuum = MaintenanceStatement(purpose=vacuum.purpose, sql=sql)
    yield MaintenanceStep(name, vacuum, partial(_execute, session, vacuum, result))


def _optimize(
    session: Session, found: Located, statement: MaintenanceStatement, size: int | None
) -> str:
    if not found.upkeep.has_work(session, found.name, size):
        return "nothing to rewrite"
    return _execute(session, statement, "done")


def _execute(session: Session, statement: MaintenanceStatement, result: str) -> str:
    """Run a statement that changes no row, and so leaves the stamp as it is."""
    session.write(statement.sql)
    return result


def _cutoff(plan: ArchivePlan, found: Located) -> datetime:
    """Where the warehouse counts the age, it does so a little later and by its own clock."""
    cutoff = plan.cutoff if found.upkeep.fixes_cutoff else None
    cutoff = cutoff or datetime.now(UTC) - timedelta(days=plan.older_than_days, hours=-1)
    return cutoff.astimezone(UTC).replace(tzinfo=None)


def _delete(
    session: Session,
    plan: ArchivePlan,
    found: Located,
    relation: CatalogRelation,
    delete: MaintenanceStatement,
) -> str:
    """Delete old rows. The stamp changes first, so a half-done table never passes as built."""
    is_old = found.upkeep.is_old(plan.column, plan.older_than_days, plan.cutoff)
    name, earlier = found.name, relation.stamp
    session.require_visible(name)
    [(rows,)] = session.execute(
        f"SELECT count(*) FROM {session.dialect.table(name)} WHERE {is_old}"
    )
    if rows and earlier:
        if earlier.kept:  # or else its next build brings the rows back anyway
            earlier = earlier.with_cutoff(fold(plan.column), _cutoff(plan, found))
        stamp = replace(earlier, build_id=new_build_id(store_of(earlier.build_id)))
        with session.writing(name, replace(relation, stamp=earlier), stamp):
            session.change(name, delete.sql)
            # A build that was broken off is still unfinished.
            if not earlier.is_pending:
                session.stamp(name, "table", stamp)
    elif rows:
        session.write(delete.sql)  # a source: its comment is its owner's
    return f"rows deleted: {rows:,}"
