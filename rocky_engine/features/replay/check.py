"""`rocky replay --check`: whether the ledger pins down what each model of a run computed."""

from typing import Literal

from pydantic.alias_generators import to_snake

from rocky_engine.documents import Document, Value
from rocky_engine.features.replay.audit import CheckedInput, ReplayEvidence, audit, why_unverifiable
from rocky_engine.features.replay.builds import RecordedBuild, read_builds
from rocky_engine.features.reports.recorded_run import SkippedModel
from rocky_engine.state.address import StoreAddress


class CheckedModel(Value):
    model_name: str
    verdict: Literal["replayable", "non_replayable"]
    reasons: tuple[str, ...]
    verifiable: bool  # it is replayable, and a hash of its output was recorded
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
    state_path: StoreAddress, target: str, *, model: str | None = None
) -> ReplayCheckReport:
    builds = read_builds(state_path, target, model)
    recorded, audits = builds.recorded, audit(builds)
    models = tuple(_checked(builds.by_name[name], audits[name]) for name in builds.asked)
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


def _checked(build: RecordedBuild, audited: ReplayEvidence) -> CheckedModel:
    return CheckedModel(
        model_name=build.name,
        verdict="non_replayable" if audited.reasons else "replayable",
        reasons=audited.reasons,
        verifiable=not audited.reasons and not why_unverifiable(build),
        has_provenance=build.recipe is not None,
        ir_parseable=build.query is not None,
        nondeterministic=bool(build.impure),
        nondeterministic_constructs=build.impure or None,
        proof_class=build.execution.input_proof_class,
        inputs=audited.inputs,
    )
