"""Whether the tables that a run defers to are really production's."""

from collections.abc import Iterator

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.facts import store_of
from rocky_engine.errors import RunRefused
from rocky_engine.placement.defer import DeferredTable
from rocky_engine.run.plan.context import RunContext
from rocky_engine.sql.names import fold


def check_deferred(run: RunContext) -> Iterator[str]:
    """Raise if a deferred table is a namesake; otherwise yield what to warn of."""
    for name, deferred in run.plan.deferral.tables.items():
        if deferred and deferred.table in run.catalog.relations:
            _refuse_namesakes_behind_view(run, name, deferred)
            yield from _check_provenance(run, name, deferred)
    for name in run.plan.selected:
        files = {read.database for read in run.plan.deferred_reads(name) if read.database}
        if files and run.plan.graph.models[name].spec.is_view:
            yield f"the view {name} works only in runs that defer to {', '.join(files)}"


def _check_provenance(run: RunContext, name: str, deferred: DeferredTable) -> Iterator[str]:
    """A path alone does not prove that a file is production's: its tables' stamps do."""
    if deferred.recorded is None:
        return
    table, recorded = deferred.table, str(deferred.recorded.execution.build_id)
    stamp = run.catalog.relations[table].stamp
    if stamp and stamp.build_id == recorded:
        return
    run_id, file = deferred.recorded.run.run_id, run.warehouse.identity(table.catalog)
    if not any(
        other.key[0] == table.key[0] and store_of(relation.stamp.build_id) == store_of(recorded)
        for other, relation in run.catalog.relations.items()
        if relation.stamp
    ):
        raise RunRefused(
            f"{file} has a table {table.short}, but nothing in it was built by the production that "
            f"{run.plan.options.defer_to_state} records (run {run_id})",
            hint="pass --defer-database with the path of production's database or a copy"
            if run.plan.graph.manifest.adapter.can(Capability.DATABASE_FILES)
            else "point [adapter] at the warehouse that production uses",
            model=name,
        )
    yield f"{table.short} in {file} is not the build of {name} that run {run_id} recorded"


def _refuse_namesakes_behind_view(run: RunContext, name: str, deferred: DeferredTable) -> None:
    """Attached under an alias, a view may find a bare name in our file instead of its own."""
    if deferred.database is None:
        return
    shared = {fold(catalog) for catalog in run.plan.graph.manifest.adapter.attached}
    behind = run.resolver.behind(deferred.table)
    for table in (*behind.tables, *behind.views):
        if table.key[0] not in {deferred.table.key[0], *shared}:
            raise RunRefused(
                f"the view {deferred.table.short} in {deferred.database} would read {table} from "
                "this project's database, not from production's",
                hint=f"select {name} too, so that it is built here",
                model=name,
            )
