"""Reads and writes what schedulers keep in the state stores: pauses, claims and successes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rocky_engine.documents import Document
from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.features.scheduling.spool import Spool
from rocky_engine.loaders.project import Project, load_project
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import RunStatus
from rocky_engine.state.schedules import ScheduleRecords, read_schedule_state, schedule_records
from rocky_engine.state.store import StoreAbsent, open_store, read_store
from rocky_engine.state.successes import Success, newest_success


@dataclass(frozen=True)
class SchedulerScope:
    """The project that a scheduler serves, and where its pipelines keep their state."""

    project: Project
    store_of: Callable[[str], StoreAddress]  # each pipeline may have a store of its own

    @property
    def spool(self) -> Spool:
        return Spool(self.project.root)

    @property
    def scheduled(self) -> list[str]:
        """Return the pipelines that have a schedule, valid or not."""
        return [
            name for name, config in self.project.pipelines.items() if config.schedule is not None
        ]

    @property
    def shared_store(self) -> StoreAddress | None:
        """Return the state store of every pipeline, or None if they have several."""
        first, *others = set(map(self.store_of, self.project.pipelines))
        return None if others else first

    def reread(self) -> Project:
        """Return the project as its file is now. `project` stays as it was at the start."""
        return load_project(self.project.root / self.project.file)

    @contextmanager
    def records(self, pipeline: str) -> Iterator[ScheduleRecords]:
        """Open one transaction. The store is closed afterwards, so a child can write to it."""
        with (
            open_store(self.store_of(pipeline)) as store,
            schedule_records(store, pipeline) as records,
        ):
            yield records


class HoldReport(Document):
    command: str = "state-schedule-hold"
    pipeline: str
    paused: bool
    changed: bool
    state_path: str


def is_paused(state_path: StoreAddress, pipeline: str) -> bool:
    return read_schedule_state(state_path, pipeline).is_paused


def require_pipeline(project: Project, pipeline: str) -> None:
    if pipeline not in project.pipelines:
        choices = f"the pipelines are {', '.join(project.pipelines)}"
        raise ProjectError(
            f"unknown pipeline {pipeline!r}",
            hint=did_you_mean(pipeline, project.pipelines, choices),
            file=project.file,
        )


def set_paused(
    project: Project, state_path: StoreAddress, pipeline: str, paused: bool
) -> HoldReport:
    """Pause or resume a pipeline, even one that has no schedule or no store yet."""
    require_pipeline(project, pipeline)
    changed = False
    if paused != is_paused(state_path, pipeline):
        with open_store(state_path) as store, schedule_records(store, pipeline) as records:
            changed = records.set_paused(paused)
    return HoldReport(pipeline=pipeline, paused=paused, changed=changed, state_path=str(state_path))


def made_progress(state_path: StoreAddress, dagster_run_id: str) -> bool:
    """Return whether a Dagster run built something, even if it then failed."""
    with suppress(StoreAbsent), read_store(state_path) as store:
        statuses = {run.status for run in Ledger(store).runs_named(dagster_run_id)}
        return bool(statuses & {RunStatus.SUCCESS, RunStatus.PARTIAL_FAILURE})
    return False


def read_successes(stores: Mapping[str, StoreAddress]) -> dict[str, Success]:
    """Return the newest success of each pipeline, given where each keeps its state."""
    found = {}
    for pipeline, path in stores.items():
        with suppress(StoreAbsent), read_store(path) as store:
            if success := newest_success(store, pipeline):
                found[pipeline] = success
    return found
