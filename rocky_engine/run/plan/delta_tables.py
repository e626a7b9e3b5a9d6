"""Checks that the views of Delta tables agree with their logs, before a run reads them."""

from collections.abc import Iterable
from dataclasses import replace

from rocky_engine.adapters.delta.extra import LakeError, require_extra
from rocky_engine.adapters.delta.view import drift, pin_of, publish
from rocky_engine.errors import RunRefused
from rocky_engine.placement.destination import is_writable
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import TableName


def prepare(run: RunContext) -> RunContext:
    """Repoint views whose files have moved, refuse any that drifted, and return the context."""
    plan = run.plan
    if not plan.destination.folders and not any(map(pin_of, run.catalog.relations.values())):
        return run
    if not plan.destination.folders.keys().isdisjoint(plan.selected):
        _require_extra()
    if not plan.options.dry_run and _follow_move(run):
        run = replace(run, catalog=run.warehouse.catalog())
    read = [table for inputs in run.inputs.values() for table in inputs.tables]
    compared = (other for n in plan.selected for other in plan.graph.models[n].compared_with)
    read += behind_models(run, compared)
    refuse_drift(run, (table for table in read if table not in plan.writes))
    return run


def behind_models(run: RunContext, names: Iterable[str]) -> list[TableName]:
    """Return the tables that hold these models' rows, seen through any views."""
    located = filter(None, map(run.plan.locate, dict.fromkeys(names)))
    existing = filter(run.resolver.exists, located)
    return [table for model_table in existing for table in run.resolver.behind(model_table).tables]


def refuse_drift(run: RunContext, tables: Iterable[TableName]) -> None:
    """Refuse a view that would show rows which its Delta table no longer has."""
    destination = run.plan.destination
    folders = {destination.tables[name]: folder for name, folder in destination.folders.items()}
    for table in dict.fromkeys(tables):
        relation = run.catalog.relations.get(table)
        if (pin := pin_of(relation)) and relation and relation.stamp:
            _require_extra()
            if problem := drift(pin, folders.get(table)):
                name = relation.stamp.model
                raise RunRefused(
                    f"{table.short} cannot be read as it was built: {problem}",
                    hint=f"run {name} where that table belongs, or select it too",
                )


def _require_extra() -> None:
    try:
        require_extra()
    except LakeError as error:
        raise RunRefused(error.message, hint=error.hint) from None


def _follow_move(run: RunContext) -> bool:
    """Repoint the views of Delta tables that have moved, and return whether there were any.

    A view has absolute paths. If the very same files are now elsewhere, it keeps its stamp.
    """
    from rocky_engine.adapters.delta.table import (
        LakeTable,  # only projects with such tables pay for it
    )

    destination, moved = run.plan.destination, False
    for name, folder in destination.folders.items():
        table = destination.tables[name]
        relation = run.catalog.relations.get(table)
        pin = pin_of(relation)
        if not (pin and relation and relation.stamp) or pin.folder == folder:
            continue
        if is_writable(table, destination.databases) and not drift(replace(pin, folder=folder)):
            with run.warehouse.session() as session:
                publish(session, table, relation, LakeTable(folder).snapshot(), relation.stamp)
            moved = True
    return moved
