"""What a replay has shown about one model, and no more."""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum

from rocky_engine.documents import Value
from rocky_engine.features.replay.audit import why_unverifiable
from rocky_engine.features.replay.builds import RecordedBuild
from rocky_engine.features.replay.replayer import Refused, ReplayOutput
from rocky_engine.sql.functions import AGGREGATES

_FLOAT = re.compile(r"\b(FLOAT|DOUBLE)\b")
_ORDER_FREE = {"count", "count_star", "min", "max"}


class ReplayVerdict(StrEnum):
    BIT_EXACT = "bit_exact"
    DIVERGED = "diverged"
    EXECUTED = "executed"
    NON_REPLAYABLE = "non_replayable"


class ReplayedExecution(Value):
    model_name: str
    verdict: ReplayVerdict
    reasons: tuple[str, ...]
    nondeterministic: bool
    nondeterministic_constructs: tuple[str, ...] | None
    rows: int | None
    recorded_hash: str | None
    computed_hash: str | None


def judge(
    build: RecordedBuild, result: ReplayOutput | Refused, *, verify: bool, suspects: Sequence[str]
) -> ReplayedExecution:
    """`suspects` are the upstreams whose replays are, or may be, unlike the run's tables."""
    output = result if isinstance(result, ReplayOutput) else None
    reasons: Sequence[str] = ()
    if isinstance(result, Refused):
        verdict, reasons = ReplayVerdict.NON_REPLAYABLE, result.reasons
    elif verify:
        verdict, reasons = _compare(build, result, suspects)
    else:
        verdict = ReplayVerdict.EXECUTED
    return ReplayedExecution(
        model_name=build.name,
        verdict=verdict,
        reasons=tuple(reasons),
        nondeterministic=bool(build.impure),
        nondeterministic_constructs=build.impure or None,
        rows=output.rows if output else None,
        recorded_hash=build.recorded_hash if verify else None,
        computed_hash=output.hash if output else None,
    )


def _compare(
    build: RecordedBuild, output: ReplayOutput, suspects: Sequence[str]
) -> tuple[ReplayVerdict, list[str]]:
    if reason := why_unverifiable(build):
        return ReplayVerdict.NON_REPLAYABLE, [reason]
    if output.hash == build.recorded_hash:
        return ReplayVerdict.BIT_EXACT, []
    if output.rows != build.execution.row_count:
        difference = f"the run left {build.execution.row_count} rows, and the replay {output.rows}"
    elif output.content and output.content == build.recorded_content:
        cause = "another version of pyarrow or of Rocky may write the same rows otherwise"
        return ReplayVerdict.DIVERGED, [
            "the rows are the same, but their files' bytes are not",
            cause,
        ]
    elif output.other_version and not build.execution.output_hash:
        doubt = f"the hashes differ, but {output.other_version} may hash the same rows otherwise"
        return ReplayVerdict.NON_REPLAYABLE, [f"{doubt}; replay with that version"]
    else:
        difference = "the output's hash is not the recorded one"
    return ReplayVerdict.DIVERGED, [difference, *_likely_causes(build, output, suspects)]


def _likely_causes(
    build: RecordedBuild, output: ReplayOutput, suspects: Sequence[str]
) -> Iterator[str]:
    if build.impure:
        yield "this is expected of a non-deterministic recipe"
    for name in suspects:
        yield f"it read the replay of {name}, which was not shown to be exact"
    if output.other_version:
        yield f"the run used {output.other_version}"
    calls = {call.name for call in build.query.calls} if build.query else set()
    if calls & AGGREGATES - _ORDER_FREE and any(_FLOAT.search(c.type) for c in output.columns):
        yield "a floating-point aggregate can differ in its last bits with the order of the rows"
