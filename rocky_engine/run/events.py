"""What a run reports as it goes. The terminal and Dagster both consume these."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.governance.tags import Tags
from rocky_engine.run.result import RunResult
from rocky_engine.state.address import StoreAddress
from rocky_engine.state.records import Execution, Quality, RunRecord


@dataclass(frozen=True)
class Notice:
    message: str
    is_warning: bool = True


@dataclass(frozen=True)
class RunStarted:
    run_id: str
    models: tuple[str, ...]
    state_path: StoreAddress
    record: RunRecord


@dataclass(frozen=True)
class ModelStarted:
    model: str
    rendered: str = ""  # its SQL, if another tool has only now rendered it


@dataclass(frozen=True)
class ModelFinished:
    """A model was built, skipped or failed. Its parents have finished before it."""

    execution: Execution
    quality: Quality | None
    columns: tuple[TypedColumn, ...]
    tags: Tags = field(default_factory=Tags)


@dataclass(frozen=True)
class RunFinished:
    result: RunResult


Event = Notice | RunStarted | ModelStarted | ModelFinished | RunFinished
Emit = Callable[[Event], None]
