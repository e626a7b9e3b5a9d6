"""Whether a model can skip at all, whatever its inputs do."""

from collections.abc import Iterator

from rocky_engine.gate.facts import ModelFacts
from rocky_engine.gate.inputs import Inputs, Obstacle
from rocky_engine.model.config import Evidence
from rocky_engine.model.graph import CompiledModel
from rocky_engine.sql.query import Hazard
from rocky_engine.state.records import Cause, Reason


def subject_of(model: CompiledModel, logic_key: str, inputs: Inputs) -> ModelFacts:
    appending = model.spec.strategy.appending
    return ModelFacts(
        file=model.spec.file,
        definition_key=model.definition_key,
        logic_key=logic_key,
        skip=model.spec.skip,
        obstacles=tuple(inputs.obstacles),
        timestamp_column=appending.timestamp_column if appending else None,
        is_partitioned=model.spec.strategy.is_partitioned,
        named_columns=frozenset(inputs.named_columns),
        is_seed=model.spec.seed is not None,
    )


def blockers(subject: ModelFacts, evidence: Evidence) -> list[Cause]:
    """Every reason why the model always builds."""
    return [*_owner(subject), *_impurity(subject), *_lineage(subject, evidence)]


def _owner(subject: ModelFacts) -> Iterator[Cause]:
    if subject.is_partitioned:
        yield Cause(
            reason=Reason.NOT_ELIGIBLE,
            message="not eligible: a time_interval model always builds its partitions",
            file=subject.file,
            advice="use another strategy, or run with --missing to build only what is absent",
        )
    for key in ("eligible", "deterministic"):
        if getattr(subject.skip, key) is False:
            yield Cause(
                reason=Reason.NOT_ELIGIBLE,
                message=f"not eligible: the model sets `[skip] {key} = false`",
                file=subject.file,
                advice="remove that setting",
            )


def _impurity(subject: ModelFacts) -> Iterator[Cause]:
    if subject.skip.deterministic:
        return
    for obstacle in subject.obstacles:
        if obstacle.hazard is Hazard.IMPURE:
            yield _cause(Reason.NOT_ELIGIBLE, "not eligible, non-deterministic", obstacle)


def _lineage(subject: ModelFacts, evidence: Evidence) -> Iterator[Cause]:
    for obstacle in subject.obstacles:
        if obstacle.hazard is Hazard.OPAQUE:
            yield _cause(Reason.LINEAGE_UNPROVEN, "not eligible, an input is unknown", obstacle)
        elif obstacle.hazard is Hazard.NOT_PLAIN and evidence is Evidence.WATERMARK:
            summary = "not eligible, lineage is unproven under watermark evidence"
            yield _cause(Reason.LINEAGE_UNPROVEN, summary, obstacle)


def _cause(reason: Reason, summary: str, obstacle: Obstacle) -> Cause:
    where = f" in {obstacle.via}" if obstacle.via else ""
    return Cause(
        reason=reason,
        message=f"{summary}{where}: {obstacle.construct}",
        file=obstacle.file,
        line=obstacle.line,
        advice=obstacle.advice,
    )
