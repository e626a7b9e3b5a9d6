"""`rocky trace`: when each model of a run was built, and which chain of them took longest."""

from collections.abc import Iterator

from rocky_engine.documents import Value
from rocky_engine.features.reports.recorded_run import (
    MeasuredExecution,
    RecipeIdentity,
    RecordedRun,
    RunDocument,
    SkippedModel,
    reading_run,
)
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.evidence import FilesEvidence
from rocky_engine.state.records import Execution, ModelStatus


class TracedModel(MeasuredExecution):
    start_offset_ms: int
    lane: int
    sql_hash: str
    recipe_identity: RecipeIdentity


class CriticalPath(Value):
    """Models that each had to wait for the one before, upstream first."""

    models: tuple[str, ...] = ()
    duration_ms: int = 0


class TraceReport(RunDocument):
    command: str = "trace"
    run_duration_ms: int
    lane_count: int
    models: tuple[TracedModel, ...]
    critical_path: CriticalPath
    skipped_models: tuple[SkippedModel, ...] | None


def trace_report(state_path: StoreAddress, target: str, *, model: str | None = None) -> TraceReport:
    """Return a run's timeline. With `model`, the critical path is the one that ends in it."""
    with reading_run(state_path, target) as (ledger, recorded):
        # A run records its own graph after it has started.
        parents = ledger.parents_at(recorded.run.pipeline, recorded.finished_at)
    executed = recorded.executed(model)
    models = tuple(_in_lanes(recorded, executed))
    chains = _longest_chains(recorded.records, parents)
    return TraceReport(
        **recorded.heading(),
        run_duration_ms=recorded.duration_ms,
        lane_count=len({traced.lane for traced in models}),
        models=models,
        critical_path=_longest([chains[execution.model_name] for execution in executed]),
        skipped_models=recorded.skipped(model),
    )


def _in_lanes(recorded: RecordedRun, executed: list[Execution]) -> Iterator[TracedModel]:
    """Yield the models in the order of their start, each in the first lane that is free."""
    free_at: dict[int, int] = {}
    for execution in sorted(executed, key=lambda execution: execution.started_at):
        start = recorded.offset_ms(execution.started_at)
        lane = next((lane for lane, free in free_at.items() if free <= start), len(free_at))
        # A duration that was rounded up must not overlap the model that came next.
        end = min(start + execution.duration_ms, recorded.offset_ms(execution.finished_at))
        free_at[lane] = end
        yield TracedModel.of(execution, start_offset_ms=start, lane=lane)


def _longest_chains(
    records: tuple[Execution, ...], parents: dict[str, list[str]]
) -> dict[str, CriticalPath]:
    """Return the longest chain that ends in each model. A skip links a chain and adds no time."""
    chains: dict[str, CriticalPath] = {}
    finished_at = {execution.model_name: execution.finished_at for execution in records}
    for record in records:
        name = record.model_name
        read = [e.model for e in record.inputs or () if not isinstance(e, FilesEvidence)]
        # The snapshot is production's graph, which a branch may have changed: a parent counts
        # only if it had finished.
        chain = _longest(
            [
                chains[parent]
                for parent in (*parents.get(name, ()), *filter(None, read))
                if parent in chains and finished_at[parent] <= record.started_at
            ]
        )
        if record.status is not ModelStatus.SKIPPED:
            total = chain.duration_ms + record.duration_ms
            chain = CriticalPath(models=(*chain.models, name), duration_ms=total)
        chains[name] = chain
    return chains


def _longest(chains: list[CriticalPath]) -> CriticalPath:
    return max(chains, key=lambda c: (c.duration_ms, len(c.models)), default=CriticalPath())
