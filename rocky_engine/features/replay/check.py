"""`rocky replay --check`: whether the ledger holds enough to repeat each build of a run.

`--execute` refuses a build for the same reasons that this reports.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic.alias_generators import to_snake

from rocky_engine.adapters.facts import SEED_PREFIX
from rocky_engine.documents import Document, Value
from rocky_engine.features.replay.builds import Builds, RecordedBuild, read_builds
from rocky_engine.features.reports.recorded_run import SkippedModel
from rocky_engine.model.strategy import traits_of
from rocky_engine.sql.names import TableName, fold
from rocky_engine.sql.paths import is_remote
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.evidence import FilesEvidence, InputEvidence, TableEvidence
from rocky_engine.state.records import ModelStatus

NOT_PRODUCED = "this run did not produce it, and a replay does not read production's models"
UPSTREAM_UNUSABLE = "this upstream cannot be replayed"
INDIRECT = "it is read through a stored view or a macro, which cannot be pointed at the replay"
UNRECORDED = "its content was not recorded"

_SEQUENCE_WRITERS = ("nextval()", "setval()")


class CheckedInput(Value):
    upstream_key: str
    kind: Literal["content", "watermark"]
    resolvable: bool
    reason: str | None = None


@dataclass(frozen=True)
class ReplayCheck:
    """Whether one build can be repeated, going by the ledger alone."""

    obstacles: tuple[str, ...]  # in the build itself
    inputs: tuple[CheckedInput, ...]
    # Whether a model can read its replay. A view's sources are judged by the reader's evidence.
    is_readable: bool

    @property
    def reasons(self) -> tuple[str, ...]:
        unpinned = (checked for checked in self.inputs if not checked.resolvable)
        return (
            *self.obstacles,
            *(f"{checked.upstream_key}: {checked.reason}" for checked in unpinned),
        )


def check_builds(builds: Builds) -> dict[str, ReplayCheck]:
    checks: dict[str, ReplayCheck] = {}
    for name, build in builds.by_name.items():
        obstacles = tuple(_obstacles(build))
        upstreams = [_upstream(parent, checks[parent.name]) for parent in builds.upstreams(build)]
        inputs = tuple(dict.fromkeys([*upstreams, *_external_inputs(builds, build)]))
        needed = upstreams if build.is_view else inputs
        is_readable = not obstacles and all(checked.resolvable for checked in needed)
        checks[name] = ReplayCheck(obstacles, inputs, is_readable)
    return checks


def why_unverifiable(build: RecordedBuild) -> str | None:
    """Return why a replay's output cannot be compared with the build's, or None if it can."""
    if build.recorded_hash:
        return None
    if build.is_view:
        return "a view stores no rows, so no hash of its output was recorded"
    return (
        "no hash of its output was recorded; a run outside a branch or shadow records one under "
        "`skip_unchanged` with `content` evidence"
    )


def side_effects(constructs: Iterable[str]) -> Iterator[str]:
    """Yield a reason to refuse a recipe that has an effect which no rollback would undo."""
    if any(construct.startswith(_SEQUENCE_WRITERS) for construct in constructs):
        yield "it draws from a sequence, which a replay must not move"


def is_source(evidence: InputEvidence) -> bool:
    """Return whether an input is a source. A seed is one: the store does not keep its file."""
    model = None if isinstance(evidence, FilesEvidence) else evidence.model
    return model is None or model.startswith(SEED_PREFIX)


def _obstacles(build: RecordedBuild) -> Iterator[str]:
    execution = build.execution
    kind, is_server, _ = execution.warehouse.partition("://")
    if is_server:
        yield f"it was built on {kind}, and a replay runs on DuckDB"
        return
    if traits_of(execution.strategy).loads_file:
        yield "it is a seed, and the store does not keep its file"
        return
    if build.recipe and (tool := build.recipe.strategy.get("tool")):
        yield f"{tool} built it, and only {tool} can build it again"
        return
    if execution.status is ModelStatus.SKIPPED:
        yield "it was skipped, and the store no longer holds the build that it vouched for"
        return
    if execution.status is ModelStatus.FAILED:
        yield "the build failed, so there is no result to repeat"
    elif traits_of(execution.strategy).keeps_rows and not build.provenance.from_scratch:
        yield f"the {execution.strategy} strategy builds on the table's earlier rows"
    if build.recipe is None:
        yield "the store does not hold its recipe"
    elif build.query is None:
        yield "its recipe cannot be read"
    for construct in build.opaque:
        yield f"an input is unknown: {construct}"
    yield from side_effects(build.impure)


def _upstream(build: RecordedBuild, check: ReplayCheck) -> CheckedInput:
    reason = None
    if not check.is_readable:
        # A skipped model has no line of its own in the report, so its reason is given here.
        reason = UPSTREAM_UNUSABLE + "".join(f" ({obstacle})" for obstacle in check.obstacles[:1])
    return _input(build.name, "content", reason)


def _external_inputs(builds: Builds, build: RecordedBuild) -> Iterator[CheckedInput]:
    """Yield all that the build read, apart from the run's models that its recipe names."""
    indirect = [TableName(*parts) for parts in build.provenance.indirect]
    for table in indirect:
        if table in builds.tables:
            yield _input(builds.tables[table], "content", INDIRECT)
    named: list[tuple[str, ...]] = [
        table.parts[1:] for table in indirect if table not in builds.tables
    ]
    files: list[str] = []
    for part in builds.with_views(build):
        if part.query:
            refs = zip(part.query.tables, part.parents, strict=True)
            named += [ref.parts for ref, parent in refs if parent is None]
            files += [file.pattern for file in part.query.files]
    if build.execution.inputs is None:
        for parts in named:
            yield _input(".".join(parts), "watermark", UNRECORDED)
        for pattern in files:
            # A URL may carry credentials, so only its scheme is repeated.
            remote = f"a remote file ({pattern.partition('://')[0]})"
            yield _input(remote if is_remote(pattern) else pattern, "watermark", UNRECORDED)
    endings = tuple(fold("/" + "/".join(parts[-2:])) for parts in named)
    for evidence in build.evidence:
        if is_source(evidence):
            yield _source(evidence)
        elif evidence.key.endswith(endings):  # and not a parent that is only in `depends_on`
            yield _input(evidence.name, "content", NOT_PRODUCED)


def _source(evidence: InputEvidence) -> CheckedInput:
    # Files and definitions are always recorded by a hash of their content.
    if not isinstance(evidence, TableEvidence) or evidence.fingerprint:
        return _input(evidence.name, "content", None)
    known_by = "a watermark" if evidence.watermark else "a row count"
    reason = f"it is known by {known_by}, which does not pin its content"
    return _input(evidence.name, "watermark", reason)


def _input(name: str, kind: Literal["content", "watermark"], reason: str | None) -> CheckedInput:
    return CheckedInput(upstream_key=name, kind=kind, resolvable=reason is None, reason=reason)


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
    recorded, checks = builds.recorded, check_builds(builds)
    models = tuple(_checked(builds.by_name[name], checks[name]) for name in builds.asked)
    replayable = sum(checked.verdict == "replayable" for checked in models)
    return ReplayCheckReport(
        run_id=recorded.run.run_id,
        status=to_snake(recorded.status),
        replayable=replayable == len(models),
        model_count=len(models),
        replayable_count=replayable,
        models=models,
        skipped_models=recorded.skipped(model),
    )


def _checked(build: RecordedBuild, check: ReplayCheck) -> CheckedModel:
    return CheckedModel(
        model_name=build.name,
        verdict="non_replayable" if check.reasons else "replayable",
        reasons=check.reasons,
        verifiable=not check.reasons and not why_unverifiable(build),
        has_provenance=build.recipe is not None,
        ir_parseable=build.query is not None,
        nondeterministic=bool(build.impure),
        nondeterministic_constructs=build.impure or None,
        proof_class=build.execution.input_proof_class,
        inputs=check.inputs,
    )
