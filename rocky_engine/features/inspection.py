"""Evaluates checks on the tables as they are. Nothing is built, and nothing is recorded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from rocky_engine.adapters.databases import read_only
from rocky_engine.adapters.interruption import stop_on_ctrl_c
from rocky_engine.model.graph import Graph
from rocky_engine.run.execute.checker import Checker
from rocky_engine.run.options import RunOptions
from rocky_engine.run.plan.context import read_context
from rocky_engine.run.plan.delta_tables import behind_models, refuse_drift
from rocky_engine.run.plan.file_paths import check_file_paths
from rocky_engine.run.plan.planner import make_plan
from rocky_engine.severity import FRESHNESS
from rocky_engine.sql.names import TableName
from rocky_engine.state.records import CheckResult


@dataclass(frozen=True)
class Inspected:
    model: str
    table: TableName
    result: CheckResult
    sql: str = ""


def inspect_tables(
    graph: Graph,
    options: RunOptions,
    on_notice: Callable[[str], None],
    is_wanted: Callable[[str, str], bool],
) -> Iterator[Inspected]:
    """Yield the result of each check of a selected model for which `is_wanted(model, check)`."""
    plan = make_plan(graph, options)
    with (
        graph.manifest.adapter.open(read_only(plan.databases), on_notice) as warehouse,
        warehouse.session() as session,
    ):
        run = read_context(plan, warehouse)
        models = (plan.graph.models[name] for name in plan.selected)
        checked = [m for m in models if any(is_wanted(m.name, check.name) for check in m.checks)]
        read = (name for model in checked for name in (model.name, *model.compared_with))
        refuse_drift(run, behind_models(run, read))
        check_file_paths(run)
        checker = Checker(run)
        for name in plan.selected:
            table = plan.destination.tables[name]
            # A branch holds only the models that were built into it.
            if options.branch and not options.models and table not in run.catalog.relations:
                continue
            for check in plan.graph.models[name].checks:
                if is_wanted(name, check.name):
                    evaluate = partial(checker.evaluate, session, check)
                    result = stop_on_ctrl_c(evaluate, warehouse.interrupt)
                    yield Inspected(name, table, result, checker.sql(check))
            if is_wanted(name, FRESHNESS):
                measure = partial(checker.freshness, session, name)
                if freshness := stop_on_ctrl_c(measure, warehouse.interrupt):
                    yield Inspected(name, table, freshness)
