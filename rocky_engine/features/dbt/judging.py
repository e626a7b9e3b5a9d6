"""Gathers the facts about one rendered node, and puts them to the gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rocky_engine.adapters.interface import Session
from rocky_engine.errors import RunRefused, SqlError
from rocky_engine.features.dbt import eligibility
from rocky_engine.features.dbt.knowledge import DbtContext
from rocky_engine.gate.facts import SEED_WORDING, GateFacts, ModelFacts, Wording
from rocky_engine.gate.inputs import Inputs, Obstacle
from rocky_engine.gate.observer import Probe
from rocky_engine.gate.verdict import Verdict, blockers, decide
from rocky_engine.hashing import file_hash
from rocky_engine.loaders.dbt.internals import Build
from rocky_engine.loaders.dbt.nodes import DbtNode
from rocky_engine.model.config import Evidence
from rocky_engine.sql.names import TableName
from rocky_engine.sql.query import Hazard, Query
from rocky_engine.state.evidence import DefinitionEvidence
from rocky_engine.state.records import Cause, Decision, Reason

_CUSTOM = "materialization"
_SKIP_SETTING = "meta.rocky.skip.{}: false"
_WORDING = Wording("it or a macro was edited", "dbt renders it otherwise", _SKIP_SETTING)
_SEED_WORDING = replace(SEED_WORDING, skip_setting=_SKIP_SETTING)


@dataclass(frozen=True)
class Rendering:
    code: Sequence[str]  # its query, or that of each batch
    has_read: bool = False  # whether its Jinja queried the warehouse
    has_written: bool = False  # or whether its SQL will
    has_begun: bool = False  # the transaction that its build goes on in


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    facts: GateFacts
    probe: Probe


def custom_macro(name: str) -> DefinitionEvidence:
    """Return what a build records if a macro of the project took part in its materialization.

    No probe ever observes this input, so the node does not skip.
    """
    return DefinitionEvidence(kind="macro", key=_CUSTOM, name=name, digest="")


def always_runs(node: DbtNode, rendering: Rendering) -> str | None:
    """Return why running the node may change something although its inputs are as they were."""
    if node.touches_other_tables:
        return eligibility.TIED
    if node.skip.eligible:
        return None
    writes = "its Jinja or its SQL writes to the warehouse" if rendering.has_written else None
    appends = "it appends rows, and has no key" if eligibility.appends(node) else None
    return eligibility.may_write_anything(node) or writes or appends


def code_of(run: DbtContext, node: DbtNode, rendering: Rendering) -> list[Query | str]:
    """Return all that dbt runs for the node: analyzed where it is a query, or else as text."""
    if node.kind == "seed":
        return [file_hash(node.path)]
    texts = (*rendering.code, *eligibility.expressions(node.config))
    return list(texts) if node.is_python else [analyzed(run, text) for text in texts]


def analyzed(run: DbtContext, sql: str) -> Query | str:
    try:
        return run.analyses.of(sql)
    except SqlError:
        return sql


def judge(
    run: DbtContext,
    session: Session,
    build: Build,
    node: DbtNode,
    rendering: Rendering,
    unbuilt: Mapping[TableName, Cause],
) -> Judgement:
    """Return the verdict on a node. `unbuilt` are the tables that a dry run would rebuild."""
    model, table = run.plan.graph.models[node.name], node.table
    policy = replace(run.plan.policy, evidence=Evidence.CONTENT)
    is_watched = policy.enabled or any(r.stamp and r.stamp.tags for r in [*run.relations.values()])
    code = code_of(run, node, rendering) if is_watched else [*rendering.code]
    inputs = _inputs(run, node, code) if is_watched else Inputs()
    _refuse_classified(run, inputs)
    subject = ModelFacts(
        file=model.spec.file,
        definition_key=model.definition_key,
        logic_key=eligibility.logic_key(build, node, code),
        skip=node.skip,
        obstacles=tuple(
            replace(o, file=None if o.via else model.spec.file) for o in inputs.obstacles
        ),
        timestamp_column=None,
        is_partitioned=False,
        named_columns=frozenset(inputs.named_columns),
        wording=_SEED_WORDING if node.kind == "seed" else _WORDING,
        always_runs=always_runs(node, rendering),
    )
    needs_evidence = policy.enabled and not blockers(subject, policy.evidence)
    probe = Probe(inputs, policy.evidence if needs_evidence else None, None)
    facts = GateFacts(
        policy=policy,
        subject=subject,
        history=run.history(table),
        target=run.observer.target(session, table) if needs_evidence else None,
        environment=run.catalog.environment,
        inputs=tuple(run.observer.inputs(session, probe, unbuilt)) if needs_evidence else (),
        fresh_builds=run.observer.fresh_builds,
    )
    verdict = run.observer.decide(session, table, facts) if needs_evidence else decide(facts)
    causes = tuple(_for_dbt(cause, node) for cause in verdict.causes)
    baseline = facts.history.baseline
    if verdict.causes[0].reason is Reason.INPUT_CHANGED and baseline:
        for used in (seen for seen in baseline.inputs or () if seen.key == _CUSTOM):
            message = f"not eligible: its materialization runs the project's macro {used.name}"
            causes = (
                Cause(reason=Reason.NOT_ELIGIBLE, message=message, advice=eligibility.OPT_IN),
            )
    if verdict.decision is Decision.SKIP and rendering.has_read:
        # What its Jinja read is known only through the SQL that came of it.
        parents = _parents(run, node)
        if pending := tuple(unbuilt[parent] for parent in parents if parent in unbuilt):
            return Judgement(Verdict(Decision.DEPENDS, pending), facts, probe)
    return Judgement(Verdict(verdict.decision, causes), facts, probe)


def _inputs(run: DbtContext, node: DbtNode, code: Sequence[Query | str]) -> Inputs:
    """Return what the node reads, through the views and macros that the warehouse has now."""
    whole = (
        [node.table] if eligibility.reads_own_table(node) and node.table in run.relations else []
    )
    unseen = []
    if node.is_python or (node.skip.eligible and eligibility.may_write_anything(node)):
        # Its code is not all in sight, so it is taken to read all of what it declares.
        graph = run.plan.graph
        sources = graph.declared_tables(graph.models[node.name].spec.sources)
        tables = [*_parents(run, node), *sources]
        whole += [table for table in tables if table in run.relations]
        unseen = [f"{t.short} is no table or view" for t in tables if t not in run.relations]
    if node.kind != "seed" and not node.is_python and any(isinstance(c, str) for c in code):
        unseen.append("SQL that cannot be analyzed")
    inputs = run.resolver.of_query(*(c for c in code if isinstance(c, Query)), whole=whole)
    advice = "it runs as dbt would run it"
    # The usual advice names settings and variables that only Rocky's models have.
    inputs.obstacles = [
        replace(o, advice=eligibility.VOUCH) if o.hazard is Hazard.IMPURE else o
        for o in inputs.obstacles
    ]
    inputs.obstacles += [Obstacle(Hazard.OPAQUE, what, advice, None, None) for what in unseen]
    inputs.obstacles = [*with_view_settings(run, inputs)]
    return inputs


def _parents(run: DbtContext, node: DbtNode) -> list[TableName]:
    """Return the tables of the models that it declares, dbt's and Rocky's."""
    return [*filter(None, map(run.plan.locate, run.plan.graph.parents[node.name]))]


def with_view_settings(run: DbtContext, inputs: Inputs) -> Iterator[Obstacle]:
    """Yield the obstacles, as the `skip` settings of the views on the way change them."""
    models = run.plan.graph.models
    views = {v: models[run.owners[v]].spec for v in inputs.views if run.owners.get(v) in models}
    vouched = {f"view {view.short}" for view, spec in views.items() if spec.skip.deterministic}
    yield from (o for o in inputs.obstacles if not (o.hazard is Hazard.IMPURE and o.via in vouched))
    for view, spec in views.items():
        if False in (spec.skip.eligible, spec.skip.deterministic):
            yield Obstacle(
                Hazard.IMPURE, "its `skip` settings", "remove them", None, None, view.short
            )


def _refuse_classified(run: DbtContext, inputs: Inputs) -> None:
    for table in inputs.tables:
        if (stamp := run.relations[table].stamp) and stamp.tags:
            raise RunRefused(
                f"it reads {table.short}, which has classified columns, and dbt would neither mask "
                "them nor keep them out of its log",
                hint="make this a Rocky model too",
            )


def _for_dbt(cause: Cause, node: DbtNode) -> Cause:
    if cause.reason is Reason.INPUT_CHANGED and cause.model == node.name:
        message = "its last build changed its table, so another might too"
        return Cause(reason=Reason.INPUT_UNPROVEN, message=message)
    if cause.reason is Reason.NOT_ELIGIBLE and not (cause.advice or node.touches_other_tables):
        return cause.model_copy(update={"advice": eligibility.OPT_IN})
    return cause
