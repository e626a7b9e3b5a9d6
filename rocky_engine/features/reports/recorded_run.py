"""Reads a run that has ended, for `history`, `trace`, `cost` and `replay`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic.alias_generators import to_snake

from rocky_engine.documents import Document, Value
from rocky_engine.errors import RockyError, did_you_mean
from rocky_engine.sql.names import fold
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import Execution, ModelStatus, RunRecord, RunScope, RunStatus
from rocky_engine.state.store import StoreAbsent, read_store


class RecipeIdentity(Value):
    recipe_hash: str
    env_hash: str
    input_hash: str | None
    input_proof_class: str | None
    hash_scheme: str

    @classmethod
    def of(cls, execution: Execution) -> Self:
        return cls.model_validate(execution, from_attributes=True)


class ReportedExecution(Value):
    """What every report says of an execution. A subclass adds fields by their names."""

    model_name: str
    status: ModelStatus
    duration_ms: int
    rows_affected: int | None

    @classmethod
    def of(cls, execution: Execution, **more: object) -> Self:
        identity = RecipeIdentity.of(execution)
        return cls.model_validate(vars(execution) | {"recipe_identity": identity} | more)


class MeasuredExecution(ReportedExecution):
    bytes_scanned: int | None
    bytes_written: int | None


class SkippedModel(Value):
    model_name: str
    reason: str
    saved_ms: int
    saved_usd: float


class RunDocument(Document):
    """The first fields of a report on one run. Clients expect status and trigger in snake case."""

    run_id: str
    status: str
    trigger: str
    started_at: datetime
    finished_at: datetime


@dataclass(frozen=True)
class RecordedRun:
    run: RunRecord
    status: RunStatus
    finished_at: datetime
    records: tuple[Execution, ...]  # skips included, in the order in which they finished

    @property
    def duration_ms(self) -> int:
        return self.offset_ms(self.finished_at)

    @property
    def scope_for_clients(self) -> RunScope:
        """Return the scope, with a development target as `shadow`: clients know no `target`."""
        return RunScope.SHADOW if self.run.scope is RunScope.TARGET else self.run.scope

    def offset_ms(self, moment: datetime) -> int:
        return max(0, (moment - self.run.started_at) // timedelta(milliseconds=1))

    def heading(self) -> dict[str, Any]:
        """Return the fields of a `RunDocument`."""
        return {
            "run_id": self.run.run_id,
            "status": to_snake(self.status),
            "trigger": to_snake(self.run.trigger),
            "started_at": self.run.started_at,
            "finished_at": self.finished_at,
        }

    def executed(self, model: str | None = None) -> list[Execution]:
        """Return what was built or failed: all of it, or one model, which must be among it."""
        if model is not None:
            return [self._execution_of(model)]
        return [
            execution for execution in self.records if execution.status is not ModelStatus.SKIPPED
        ]

    def skipped(self, model: str | None = None) -> tuple[SkippedModel, ...] | None:
        """Return the skips, or None if there are none or the report is of one `model`."""
        if model is not None:
            return None
        skips = (execution for execution in self.records if execution.status is ModelStatus.SKIPPED)
        return tuple(SkippedModel.model_validate(s, from_attributes=True) for s in skips) or None

    def _execution_of(self, model: str) -> Execution:
        found = next((e for e in self.records if fold(e.model_name) == fold(model)), None)
        problem = f"run '{self.run.run_id}' did not execute model '{model}'"
        if found is None:
            listed = f"`rocky history --run {self.run.run_id}` lists its models"
            names = (execution.model_name for execution in self.records)
            raise RockyError(problem, hint=did_you_mean(model, names, listed))
        if found.status is ModelStatus.SKIPPED:
            raise RockyError(
                f"{problem}: it was skipped ({found.reason})",
                hint=f"`rocky history --model {model}` lists the runs that executed it",
            )
        return found


def read_run(ledger: Ledger, run: RunRecord) -> RecordedRun:
    if run.status is None or run.finished_at is None:
        raise RockyError(
            f"run '{run.run_id}' has not ended: it is still running, or it was killed",
            hint="wait for it, or name another run",
        )
    return RecordedRun(run, run.status, run.finished_at, tuple(ledger.executions_of(run.run_id)))


@contextmanager
def reading_run(state_path: StoreAddress, target: str) -> Iterator[tuple[Ledger, RecordedRun]]:
    """Open the store, and yield its ledger and the run with this id, or `latest`."""
    try:
        with read_store(state_path) as store:
            ledger = Ledger(store)
            yield ledger, read_run(ledger, ledger.require_run(target))
    except StoreAbsent as absent:
        raise StoreAbsent(f"no run '{target}': {absent.message}", hint=absent.hint) from None


class ReplayedModel(MeasuredExecution):
    started_at: datetime
    finished_at: datetime
    sql_hash: str


class ReplayReport(RunDocument):
    command: str = "replay"
    config_hash: str
    models: tuple[ReplayedModel, ...]
    skipped_models: tuple[SkippedModel, ...] | None


def replay_report(
    state_path: StoreAddress, target: str, *, model: str | None = None
) -> ReplayReport:
    """Return what a run recorded of each model that it executed. Nothing is run again."""
    with reading_run(state_path, target) as (_, recorded):
        return ReplayReport(
            **recorded.heading(),
            config_hash=recorded.run.config_hash,
            models=tuple(map(ReplayedModel.of, recorded.executed(model))),
            skipped_models=recorded.skipped(model),
        )
