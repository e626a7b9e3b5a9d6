"""Reads and changes what the state store knows about a schedule."""

from collections.abc import Mapping
from contextlib import suppress

from rocky_engine.documents import Document
from rocky_engine.errors import ProjectError, did_you_mean
from rocky_engine.loaders.project import Project
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.holds import is_held, set_hold
from rocky_engine.state.ledger import Ledger
from rocky_engine.state.records import RunStatus
from rocky_engine.state.store import StoreAbsent, open_store, read_store
from rocky_engine.state.successes import Success, newest_success


class HoldReport(Document):
    command: str = "state-schedule-hold"
    pipeline: str
    paused: bool
    changed: bool
    state_path: str


def is_paused(state_path: StoreAddress, pipeline: str) -> bool:
    try:
        with read_store(state_path) as store, store.transaction() as connection:
            return is_held(connection, pipeline)
    except StoreAbsent:
        return False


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
    """A pipeline can be held before it has a schedule, or a store."""
    require_pipeline(project, pipeline)
    changed = False
    if paused != is_paused(state_path, pipeline):
        with open_store(state_path) as store:
            changed = set_hold(store, pipeline, paused)
    return HoldReport(pipeline=pipeline, paused=paused, changed=changed, state_path=str(state_path))


def made_progress(state_path: StoreAddress, dagster_run_id: str) -> bool:
    """Whether a Dagster run that failed built something first."""
    with suppress(StoreAbsent), read_store(state_path) as store:
        statuses = {run.status for run in Ledger(store).runs_named(dagster_run_id)}
        return bool(statuses & {RunStatus.SUCCESS, RunStatus.PARTIAL_FAILURE})
    return False


def read_successes(stores: Mapping[str, StoreAddress]) -> dict[str, Success]:
    """The newest success of each pipeline, given where each keeps its state."""
    found = {}
    for pipeline, path in stores.items():
        with suppress(StoreAbsent), read_store(path) as store:
            if success := newest_success(store, pipeline):
                found[pipeline] = success
    return found
