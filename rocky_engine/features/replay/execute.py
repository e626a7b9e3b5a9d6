"""`rocky replay --execute`: repeats a run's builds, and gives each a verdict."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from threading import Event

from pydantic.alias_generators import to_snake

from rocky_engine.adapters.capabilities import Capability
from rocky_engine.adapters.config import AdapterConfig
from rocky_engine.adapters.delta.extra import require_extra
from rocky_engine.adapters.interruption import interruptibly
from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, UsageError
from rocky_engine.features.replay.builds import Builds, RecordedBuild, read_builds
from rocky_engine.features.replay.check import ReplayCheck, check_builds, why_unverifiable
from rocky_engine.features.replay.inputs import InputVerifier
from rocky_engine.features.replay.replayer import (
    Refused,
    Replayer,
    ReplayOutput,
    in_memory,
    in_warehouse,
    open_schema,
)
from rocky_engine.features.reports.recorded_run import SkippedModel
from rocky_engine.loaders.pipeline import Pipeline
from rocky_engine.loaders.project import Project
from rocky_engine.model.config import DEFAULT
from rocky_engine.sql.functions import AGGREGATES
from rocky_engine.state.address import StoreAddress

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


def _with_verdict(
    build: RecordedBuild,
    result: ReplayOutput | Refused,
    *,
    verify: bool,
    inexact_upstreams: Sequence[str],
) -> ReplayedExecution:
    """Return a model's result. `inexact_upstreams` were not shown to equal the run's tables."""
    output = result if isinstance(result, ReplayOutput) else None
    reasons: Sequence[str] = ()
    if isinstance(result, Refused):
        verdict, reasons = ReplayVerdict.NON_REPLAYABLE, result.reasons
    elif verify:
        verdict, reasons = _compare(build, result, inexact_upstreams)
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
    build: RecordedBuild, output: ReplayOutput, inexact_upstreams: Sequence[str]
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
    return ReplayVerdict.DIVERGED, [difference, *_likely_causes(build, output, inexact_upstreams)]


def _likely_causes(
    build: RecordedBuild, output: ReplayOutput, inexact_upstreams: Sequence[str]
) -> Iterator[str]:
    if build.impure:
        yield "this is expected of a non-deterministic recipe"
    for name in inexact_upstreams:
        yield f"it read the replay of {name}, which was not shown to be exact"
    if output.other_version:
        yield f"the run used {output.other_version}"
    calls = {call.name for call in build.query.calls} if build.query else set()
    if calls & AGGREGATES - _ORDER_FREE and any(_FLOAT.search(c.type) for c in output.columns):
        yield "a floating-point aggregate can differ in its last bits with the order of the rows"


@dataclass(frozen=True)
class ReplayOptions:
    verify: bool = False
    warehouse: bool = False
    keep: bool = False

    def __post_init__(self) -> None:
        if self.keep and not self.warehouse:
            raise UsageError(
                "--keep requires --warehouse", hint="a replay in memory leaves nothing to keep"
            )


class ReplayExecuteReport(Document):
    run_id: str
    status: str
    verified: bool  # whether hashes were compared, not whether they matched
    model_count: int
    bit_exact_count: int
    replay_schema: str | None
    replay_schema_dropped: bool | None
    models: tuple[ReplayedExecution, ...]
    skipped_models: tuple[SkippedModel, ...] | None


def execute_replay(
    project: Project,
    state_path: StoreAddress,
    target: str,
    options: ReplayOptions,
    *,
    model: str | None = None,
    on_wait: Callable[[str], None] = lambda message: None,
    cancel: Event | None = None,
) -> ReplayExecuteReport:
    """Replay a run, and return the verdicts. The project only says where the warehouse is.

    Setting `cancel` raises `KeyboardInterrupt`, once the replay's schema is gone.
    """
    cancel = cancel or Event()
    builds = read_builds(state_path, target, model)
    recorded, checks = builds.recorded, check_builds(builds)
    if any(b.execution.output_hash and checks[n].is_readable for n, b in builds.by_name.items()):
        require_extra()
    pipeline = _pipeline(project, recorded.run.pipeline)
    pipeline.adapter.require(Capability.LOCAL_ENGINE, "`rocky replay --execute`")
    if options.warehouse:
        schema = in_warehouse(pipeline, recorded.run)
    else:
        schema = in_memory(pipeline, recorded.run, reads_sources=_reads_sources(builds, checks))
    try:
        with (
            open_schema(
                pipeline, schema, keep=options.keep, on_wait=on_wait, cancel=cancel
            ) as opened,
            opened.session() as session,
        ):
            replayer = Replayer(
                builds, schema, session, InputVerifier(pipeline, opened, session), cancel
            )
            results = interruptibly(
                lambda: _replay_all(replayer, builds, checks, options.verify, cancel),
                opened.interrupt,
                cancel,
            )
    except RockyError:
        if cancel.is_set():
            raise KeyboardInterrupt from None
        raise
    models = tuple(results[name] for name in builds.asked)
    flags = {"--execute": True, "--verify": options.verify, "--warehouse": options.warehouse}
    return ReplayExecuteReport(
        command=" ".join(["replay", *(flag for flag, given in flags.items() if given)]),
        run_id=recorded.run.run_id,
        status=to_snake(recorded.status),
        verified=options.verify,
        model_count=len(models),
        bit_exact_count=sum(replayed.verdict is ReplayVerdict.BIT_EXACT for replayed in models),
        replay_schema=schema.name if options.warehouse else None,
        replay_schema_dropped=not options.keep if options.warehouse else None,
        models=models,
        skipped_models=recorded.skipped(model),
    )


def _replay_all(
    replayer: Replayer,
    builds: Builds,
    checks: dict[str, ReplayCheck],
    verify: bool,
    cancel: Event,
) -> dict[str, ReplayedExecution]:
    results: dict[str, ReplayedExecution] = {}
    for name, build in builds.by_name.items():
        result = replayer.replay(build, checks[name])
        # An interrupted statement looks like a recipe that fails.
        if cancel.is_set():
            raise KeyboardInterrupt
        if result:
            tables = (parent.name for parent in builds.upstreams(build) if not parent.is_view)
            inexact_upstreams = [
                table for table in tables if results[table].verdict is not ReplayVerdict.BIT_EXACT
            ]
            results[name] = _with_verdict(
                build, result, verify=verify, inexact_upstreams=inexact_upstreams
            )
    return results


def _reads_sources(builds: Builds, checks: dict[str, ReplayCheck]) -> bool:
    return any(
        None in build.parents or build.provenance.definitions
        for name, build in builds.by_name.items()
        if checks[name].is_readable
    )


def _pipeline(project: Project, recorded: str) -> Pipeline:
    """Return the run's pipeline. It may have been renamed, and a store may come with no project."""
    if not project.config.adapter:
        adapters = {DEFAULT: AdapterConfig(type="duckdb")}
        project = replace(project, config=project.config.model_copy(update={"adapter": adapters}))
    names = project.transformations
    if recorded in (*names, *project.replications):
        return project.pipeline(recorded)
    if len(names) == 1:
        return project.pipeline(names[0])
    raise RockyError(
        f"the run is of the pipeline '{recorded}', which is no longer declared",
        hint="declare it again, so that the replay can find its warehouse",
        file=project.file,
    )
