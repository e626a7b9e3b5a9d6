"""`rocky replay`: what a run recorded of each model that it executed."""

from datetime import datetime

from rocky_engine.documents import Value
from rocky_engine.features.reports.recorded_run import RunDocument, SkippedModel, reading_run
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.records import ModelStatus


class ReplayedModel(Value):
    model_name: str
    status: ModelStatus
    started_at: datetime
    finished_at: datetime
    duration_ms: int
    sql_hash: str
    rows_affected: int | None
    bytes_scanned: int | None
    bytes_written: int | None


class ReplayReport(RunDocument):
    command: str = "replay"
    config_hash: str
    models: tuple[ReplayedModel, ...]
    skipped_models: tuple[SkippedModel, ...] | None


def replay_report(
    state_path: StoreAddress, target: str, *, model: str | None = None
) -> ReplayReport:
    with reading_run(state_path, target) as (_, recorded):
        return ReplayReport(
            **recorded.heading(),
            config_hash=recorded.run.config_hash,
            models=tuple(
                ReplayedModel.model_validate(each, from_attributes=True)
                for each in recorded.executed(model)
            ),
            skipped_models=recorded.skipped() if model is None else None,
        )
