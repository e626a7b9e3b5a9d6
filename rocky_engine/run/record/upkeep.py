"""What a run leaves in the store besides its own record."""

from collections.abc import Mapping

from rocky_engine.run.execute.builder import StepContext
from rocky_engine.run.execute.step import Outcome
from rocky_engine.run.plan.context import RunContext
from rocky_engine.run.plan.planner import Plan
from rocky_engine.state import retention, schema_cache
from rocky_engine.state.journal import Journal
from rocky_engine.state.records import ModelStatus, RunScope
from rocky_engine.state.snapshots import record_graph
from rocky_engine.state.store import Store
from rocky_engine.state.watermarks import set_watermarks


def keep_graph(run: RunContext, store: Store) -> None:
    graph = run.plan.graph
    if run.plan.destination.scope is RunScope.PRODUCTION and graph.manifest.is_whole:
        parents = {name: sorted(graph.stored_parents(name)) for name in graph.stored}
        record_graph(store, graph.manifest.name, parents)


def keep_fingerprints(
    context: StepContext, outcomes: Mapping[str, Outcome], journal: Journal
) -> None:
    """Add to each baseline the fingerprints that readers had to scan its table for."""
    run = context.run
    written = {
        outcome.execution.table: outcome.history for outcome in outcomes.values() if outcome.history
    }
    for table in context.gate.observer.observed_tables():
        history = written.get(table.name) or run.history(table.name)
        baseline = history.baseline
        if baseline is None or table.fingerprints.keys() <= baseline.fingerprints.keys():
            continue
        if table.is_verified and table.build_id == baseline.build_id:
            known = baseline.fingerprints | table.fingerprints
            updated = run.observer.salt.baseline(
                baseline.model_copy(update={"fingerprints": known})
            )
            journal.remember(
                run.table_key(table.name), history.model_copy(update={"baseline": updated})
            )


def keep_watermarks(plan: Plan, outcomes: Mapping[str, Outcome], store: Store) -> None:
    values = {
        str(outcome.execution.table): outcome.watermark
        for name, outcome in outcomes.items()
        if plan.graph.models[name].spec.follows and outcome.execution.status is ModelStatus.SUCCESS
    }
    if values and plan.destination.scope is RunScope.PRODUCTION:
        set_watermarks(store, plan.graph.manifest.name, values)


def tidy(context: StepContext, store: Store) -> str | None:
    """Fill the caches, and sweep old history if that is due. May return a warning.

    The run must write nothing to the warehouse after this.
    """
    run = context.run
    run.fingerprints.save(run.observer.observed_tables())
    config = run.plan.graph.manifest.settings
    if config.cache.schemas.enabled:
        tables = context.gate.observer.observed_tables()
        described = {run.table_key(t.name): t.known_columns for t in tables if t.known_columns}
        schema_cache.remember(store, described)
    return retention.sweep_if_due(store, config.state.retention, config.state.idempotency)
