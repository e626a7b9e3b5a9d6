"""`rocky replay --check`: whether the ledger pins down what each model of a run computed."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic.alias_generators import to_snake

from rocky_engine.documents import Document, Value
from rocky_engine.errors import SqlError
from rocky_engine.reports.recorded_run import SkippedModel, reading_run
from rocky_engine.sql.analysis import analyze
from rocky_engine.sql.names import fold
from rocky_engine.sql.query import Hazard, Query
from rocky_engine.state.evidence import InputEvidence, TableEvidence
from rocky_engine.state.records import Execution, ModelStatus, Recipe

# Every other strategy adds to what its table held before.
_FROM_SCRATCH = {"full_refresh", "view"}
_UNOBSERVED = "its content was not recorded"


class CheckedInput(Value):
    upstream_key: str
    kind: Literal["content", "watermark"]
    resolvable: bool
    reason: str | None = None


class CheckedModel(Value):
    model_name: str
    verdict: Literal["replayable", "non_replayable"]
    reasons: tuple[str, ...]
    has_provenance: bool
    ir_parseable: bool
    nondeterministic: bool
    nondeterministic_constructs: tuple[str, ...] | None
    proof_class: str | None
    inputs: tuple[CheckedInput, ...]


class ReplayCheckReport(Document):
    command: str = "replay --check"
    run_id: str
    status: str
    replayable: bool
    model_count: int
    replayable_count: int
    models: tuple[CheckedModel, ...]
    skipped_models: tuple[SkippedModel, ...] | None


def replay_check_report(
    state_path: Path, target: str, *, model: str | None = None
) -> ReplayCheckReport:
    with reading_run(state_path, target) as (ledger, recorded):
        executed = [(each, ledger.recipe(each.recipe_hash)) for each in recorded.executed(model)]
    produced = [each for each in recorded.records if each.status is not ModelStatus.FAILED]
    models = tuple(_check(execution, recipe, produced) for execution, recipe in executed)
    replayable = sum(each.verdict == "replayable" for each in models)
    return ReplayCheckReport(
        run_id=recorded.run.run_id,
        status=to_snake(recorded.status),
        replayable=replayable == len(models),
        model_count=len(models),
        replayable_count=replayable,
        models=models,
        skipped_models=recorded.skipped() if model is None else None,
    )


def _check(execution: Execution, recipe: Recipe | None, produced: list[Execution]) -> CheckedModel:
    query = None
    if recipe:
        with suppress(SqlError):
            query = analyze(recipe.sql)
    if execution.inputs is not None:
        inputs = [_observed(each, produced) for each in execution.inputs]
    else:
        inputs = list(dict.fromkeys(_named_in(query, produced))) if query else []
    reasons = (
        *_obstacles(execution, recipe, query),
        *(f"{each.upstream_key}: {each.reason}" for each in inputs if not each.resolvable),
    )
    impure = _constructs(query, Hazard.IMPURE)
    return CheckedModel(
        model_name=execution.model_name,
        verdict="non_replayable" if reasons else "replayable",
        reasons=reasons,
        has_provenance=recipe is not None,
        ir_parseable=query is not None,
        nondeterministic=bool(impure),
        nondeterministic_constructs=impure or None,
        proof_class=execution.input_proof_class,
        inputs=tuple(inputs),
    )


def _obstacles(execution: Execution, recipe: Recipe | None, query: Query | None) -> Iterator[str]:
    if execution.status is ModelStatus.FAILED:
        yield "the build failed, so there is no result to repeat"
    if recipe is None:
        yield "the store does not hold its recipe"
    elif query is None:
        yield "its recorded SQL cannot be analyzed"
    if execution.strategy not in _FROM_SCRATCH:
        yield f"the {execution.strategy} strategy builds on the table's earlier rows"
    for construct in _constructs(query, Hazard.OPAQUE):
        yield f"an input is unknown: {construct}"


def _constructs(query: Query | None, hazard: Hazard) -> tuple[str, ...]:
    findings = [*query.findings, *(call.finding for call in query.calls)] if query else []
    return tuple(dict.fromkeys(f.construct for f in findings if f and f.hazard is hazard))


def _observed(evidence: InputEvidence, produced: list[Execution]) -> CheckedInput:
    # Files and definitions are always recorded by a hash of their content.
    if not isinstance(evidence, TableEvidence) or evidence.fingerprint:
        return _pinned(evidence.name)
    if evidence.build_id and any(each.build_id == evidence.build_id for each in produced):
        return _pinned(evidence.name)
    known_by = "a watermark" if evidence.watermark else "a row count"
    return _unpinned(evidence.name, f"it is known by {known_by}, which does not pin its content")


def _named_in(query: Query, produced: list[Execution]) -> Iterator[CheckedInput]:
    """The inputs of a build that the gate did not observe."""
    for table in query.tables:
        # A recipe names a model's table with its schema, so a bare name is a source.
        parts = tuple(map(fold, table.parts))
        in_run = len(parts) > 1 and any(e.table.key[-len(parts) :] == parts for e in produced)
        name = ".".join(table.parts)
        yield _pinned(name) if in_run else _unpinned(name, _UNOBSERVED)
    for file in query.files:
        # A URL may carry credentials, so only its scheme is repeated.
        scheme, remote, _ = file.pattern.partition("://")
        yield _unpinned(f"a remote file ({scheme})" if remote else file.pattern, _UNOBSERVED)


def _pinned(name: str) -> CheckedInput:
    return CheckedInput(upstream_key=name, kind="content", resolvable=True)


def _unpinned(name: str, reason: str) -> CheckedInput:
    return CheckedInput(upstream_key=name, kind="watermark", resolvable=False, reason=reason)
