"""The facts from which the gate decides. It reads nothing else."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rocky_engine.adapters.facts import TypedColumn
from rocky_engine.gate.inputs import Obstacle
from rocky_engine.model.config import Evidence
from rocky_engine.model.model import Skip
from rocky_engine.state.evidence import InputEvidence, TableHistory
from rocky_engine.state.records import Cause


@dataclass(frozen=True)
class GatePolicy:
    """The gate's settings for one run."""

    enabled: bool
    evidence: Evidence
    rowcount_fallback: bool
    lag_tolerance_seconds: int
    forced_by: str | None = None  # what makes every model build although the gate is on


@dataclass(frozen=True)
class Wording:
    """How a cause speaks of a model, which depends on how that is written. It decides nothing."""

    edited: str = "its SQL or strategy was edited"
    varied: str = "a variable has another value"  # its logic has changed, and its definition not
    skip_setting: str = "[skip] {} = false"


SEED_WORDING = Wording("its file or settings were edited", "its file or settings were edited")


@dataclass(frozen=True)
class ModelFacts:
    """What the gate knows of the model itself."""

    file: str
    definition_key: str
    logic_key: str
    skip: Skip
    obstacles: tuple[Obstacle, ...]
    timestamp_column: str | None
    is_partitioned: bool
    named_columns: frozenset[str]  # folded; they must keep their types even where none is read
    wording: Wording = Wording()
    tracks_partitions: bool = False  # whether `content` evidence can tell which are up to date
    due_partitions: int = 0  # how many of those to build are not
    always_runs: str | None = None  # why a build may change something although no input has


@dataclass(frozen=True)
class TargetFacts:
    """The model's own table, as it is in the warehouse now."""

    name: str
    exists: bool
    build_id: str | None = None
    rows: int | None = None  # None for a view, and where the version says more
    columns: tuple[TypedColumn, ...] = ()
    problem: str | None = None
    drift: str | None = None  # how its Delta table differs from what the build left
    version: str | None = None
    # Whether only a fingerprint of its rows would show an edit by hand, and that fingerprint.
    needs_fingerprint: bool = False
    fingerprint: str | None = None


@dataclass(frozen=True)
class Unobserved:
    """An input that could not be looked at, or in a dry run cannot be yet."""

    key: str
    cause: Cause


Observation = InputEvidence | Unobserved


@dataclass(frozen=True)
class GateFacts:
    policy: GatePolicy
    subject: ModelFacts
    history: TableHistory
    target: TargetFacts | None  # None when it was not looked at
    environment: Mapping[str, str]
    inputs: tuple[Observation, ...]
    fresh_builds: Collection[str] = ()  # the build ids of this run; only for wording the reason
