"""`rocky explain`: why a model was last built or skipped, down to the root cause."""

from contextlib import suppress
from datetime import datetime

from rocky_engine.adapters.facts import CatalogRelation, CatalogSnapshot
from rocky_engine.documents import Document, Value
from rocky_engine.gate.inputs import Resolver
from rocky_engine.gate.verdict import blockers, model_facts
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import CompiledModel, Graph
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger, LedgerEntry
from rocky_engine.state.records import Cause, Decision, ModelStatus, Reason, Slicing
from rocky_engine.state.store import StoreAbsent, read_store

_BLOCKING_REASONS = (Reason.NOT_ELIGIBLE, Reason.LINEAGE_UNPROVEN)


class ChainedCause(Cause):
    """One cause in the chain. `depth` counts the steps up from the model asked about."""

    depth: int
    about: str  # the model whose decision this cause belongs to
    run_id: str


class LastDecision(Value):
    run_id: str
    decided_at: datetime
    decision: Decision
    status: ModelStatus
    error: str | None
    chain: tuple[ChainedCause, ...]
    slicing: Slicing | None = None  # of this build, or of the one that a skip kept
    unapplied: str | None = None


class Explanation(Document):
    command: str = "explain"
    model: str
    last: LastDecision | None
    # Why the model, as its files stand now, can never skip. Empty if it can.
    blockers: tuple[Cause, ...]


def explain(
    graph: Graph,
    name: str,
    state_path: StoreAddress,
    *,
    target: str | None = None,
    evidence: Evidence | None = None,
) -> Explanation:
    """Return why a model was last built or skipped, and what keeps it from ever skipping."""
    model, entry, last = graph.find(name), None, None
    if graph.manifest.targets:
        target = graph.manifest.targets.recorded(target)
    with suppress(StoreAbsent), read_store(state_path) as store:
        ledger = Ledger(store)
        if entry := ledger.last_execution(model.name, target):
            last = LastDecision(
                run_id=entry.run.run_id,
                decided_at=entry.execution.started_at,
                decision=entry.execution.decision,
                status=entry.execution.status,
                error=entry.execution.error,
                chain=tuple(_chain(ledger, entry)),
                slicing=_slicing(ledger, entry),
                unapplied=entry.execution.unapplied,
            )
    return Explanation(
        model=model.name, last=last, blockers=_blockers(graph, model, entry, evidence)
    )


def _slicing(ledger: Ledger, entry: LedgerEntry) -> Slicing | None:
    """Return how the table was built, unless that was whole for lack of a reason to slice it."""
    execution = entry.execution
    if execution.status is ModelStatus.SKIPPED:
        kept = ledger.build(str(execution.build_id))
        execution = kept.execution if kept else execution
    slicing = execution.slicing
    if slicing is None or any(cause.message == slicing.message for cause in execution.causes):
        return None
    return None if slicing.is_small and execution is not entry.execution else slicing


def _chain(ledger: Ledger, start: LedgerEntry) -> list[ChainedCause]:
    """Return the causes, depth first. A build that several causes lead to is listed once."""
    links: list[ChainedCause] = []
    followed: set[str] = set()
    pending = [(0, start, cause) for cause in reversed(start.execution.causes)]
    while pending:
        depth, entry, cause = pending.pop()
        about, run_id = entry.execution.model_name, entry.run.run_id
        links.append(ChainedCause(depth=depth, about=about, run_id=run_id, **dict(cause)))
        if cause.build_id and cause.build_id not in followed:
            followed.add(cause.build_id)
            if parent := ledger.build(cause.build_id):
                pending += [(depth + 1, parent, c) for c in reversed(parent.execution.causes)]
    return links


def _blockers(
    graph: Graph, model: CompiledModel, entry: LedgerEntry | None, evidence: Evidence | None
) -> tuple[Cause, ...]:
    """Return why the model can never skip.

    The last run's causes are used if it had the same SQL, because it saw views and macros too.
    Otherwise they are worked out from the files.
    """
    if entry and entry.execution.definition_key == model.definition_key and evidence is None:
        causes = entry.execution.causes
        if causes[0].reason not in (Reason.GATE_OFF, Reason.FORCED):
            return tuple(cause for cause in causes if cause.reason in _BLOCKING_REASONS)
    if model.spec.is_external:
        return ()  # that is known only once it is rendered
    sources = {
        table: CatalogRelation("table", None)
        for name in graph.models
        for table in graph.sources(name)
    }
    catalog = CatalogSnapshot(sources, frozenset(), macros={}, types={}, environment={})
    resolver = Resolver(
        graph, catalog, lambda name: graph.models[name].spec.target, graph.owners, ""
    )
    subject = model_facts(model, "", resolver.inputs(model.name), graph.manifest.adapter)
    return tuple(blockers(subject, evidence or graph.manifest.settings.run.skip_evidence))
